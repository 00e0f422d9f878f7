"""The pool tree: usage, limits, entitlements and headroom.

It owns the pool arrays, which are cache.
"""
