"""Typed events, their validation and encoding, the bus and the journal."""
