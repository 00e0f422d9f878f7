"""Paceline as a Spark cluster manager.

`paceline spark-submit` becomes Spark's own spark-submit, with `ClusterManager.scala` on the driver's class path.
That starts this package as the allocator, a process beside the driver which keeps one job for each executor that
Spark wants.
"""
