"""Filters and scores nodes for a job, and leaves the cluster as it found it.

It owns the filters' masks, the feasible counts and the failed gang searches, which are cache. It defines the shape
mix, which is memory.
"""
