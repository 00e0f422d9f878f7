"""YARN's capacity and fair schedulers. Each queue becomes a pool."""
