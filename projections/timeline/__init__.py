"""Names a past moment, and folds the journal up to it."""
