"""What the node agent and the Kubernetes sink share."""
