"""Turns committed rounds into commands for the sinks and outcomes for the publishers."""
