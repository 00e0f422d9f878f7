"""The state at past moments, and use over time."""
