"""Paceline, an event-sourced cluster scheduler."""
