"""Prometheus metrics, and the routes that say whether a process is alive and ready."""
