"""The host of the core: a standby that follows the journal, and the fenced leader that writes it."""
