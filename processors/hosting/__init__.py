"""What gives a stream processor its records."""
