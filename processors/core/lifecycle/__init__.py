"""Starts, stops and ends runs and jobs, takes in the nodes' reports, and keeps nominations.

It owns no state.
"""
