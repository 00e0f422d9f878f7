"""Sizes elastic training jobs under their pool's policy, and follows their progress.

It writes the memory of each pool's last division and of paused jobs.
"""
