"""Keeps long-running jobs as they are meant to be: rolling updates, moves off draining nodes, and pinned instances.

It owns the list of services that wait to move, and writes the memory of pinned instances that wait for their node.
"""
