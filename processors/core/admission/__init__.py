"""Answers requests: checks rights and limits, accepts jobs, and starts the copies of schedules.

It owns no state.
"""
