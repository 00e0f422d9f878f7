"""The data folder, and running any set of roles in one process."""
