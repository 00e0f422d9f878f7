"""Sizes, places and paces training jobs. The rules themselves are in `policies`."""
