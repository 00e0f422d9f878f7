"""Pending jobs, by scheduling class and in order.

It owns the classes and their entries, which are cache, and defines the memory of pools' turns and blocked classes.
"""
