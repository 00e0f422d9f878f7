"""Starts revocable work on what others leave unused, and evicts it when they need it.

It owns no state.
"""
