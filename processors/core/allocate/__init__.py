"""Serves the queue in fair-share order, with backfill.

It writes the memory of pools' turns, blocked classes, backfill reviews and node cool-downs.
"""
