"""Folds of the journal, their stores and their queries."""
