"""The nodes and the runs on them, as arrays that kernels scan.

It owns the node and run arrays, the label columns and the slack account. All of them are cache.
"""
