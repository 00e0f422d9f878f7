"""The sink that makes a Kubernetes cluster's nodes Paceline's, and schedules its pods. Start at `sink.py`."""
