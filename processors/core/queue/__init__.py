"""Waiting jobs, indexed by size and in order.

It owns the lines, classes and entries, which are cache, and defines the memory of pools' turns and classes' failures.
"""
