"""The scheduling core, and the stream processors around it."""
