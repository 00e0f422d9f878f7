"""The parent of every task: a small detached process that outlives the agent.

It is forked often, so it stays small: it runs as the top-level package `supervisor`, without
site-packages, and imports only the standard library and its own modules. It imports them all at
start-up, so an upgrade may replace these files while it runs. Paths on the way of every start are
text, since building a Path costs more than using it.
"""
