"""Keeps long-running jobs as they are meant to be: rolling updates, moves off draining nodes, and pinned instances.

`rollout` is the phase, `replacer` chooses the runs to replace, and `planner` finds room for their replacements first.
It owns the list of jobs that wait for such room, and writes the memory of pinned instances that wait for their node.
"""
