"""The undo log, for trying something on the cache without deciding it.

    with Trial() as trial:
        usage.suppose_charged(trial, ...)
        cluster.suppose_taken(trial, ...)

Each method named `suppose_...` changes the cache and logs the way back. Leaving the block undoes them, last first.
"""

from contextlib import ExitStack
from typing import TypeAlias

Trial: TypeAlias = ExitStack
