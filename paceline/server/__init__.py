"""Runs any set of roles in one process."""
