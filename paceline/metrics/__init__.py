"""A process's Prometheus metrics and readiness. `api/` serves them."""
