"""Queries, checks and exports that need only the journal: that of a data folder, a broker or an archive."""
