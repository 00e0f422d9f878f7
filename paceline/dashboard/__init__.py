"""The dashboard: static files that hold no data, and draw all from the API with the viewer's own token."""
