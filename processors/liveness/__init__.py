"""Turns heartbeats into the few signals that the scheduler needs."""
