"""Filters and scores nodes for a job, and leaves the cluster as it found it.

It owns the filters' masks and the feasible counts, which are cache, and defines the shape mix, which is memory.
"""
