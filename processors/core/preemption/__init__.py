"""Chooses victims for jobs that have waited long enough, and nominates the nodes that they free.

It writes the memory of recent attempts and of preemption backoff.
"""
