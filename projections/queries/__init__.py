"""Questions that the projections answer."""
