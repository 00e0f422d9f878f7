"""Answers the queries of the API and the audit from the state and the stores: lists, searches and histories."""
