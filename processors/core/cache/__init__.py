"""Applies each decision to the state and to the layers below, and records what changed in the change log.

It owns a row for each job, the job index and the timers. `Round` is how the layers above emit decisions.
"""
