"""Keeps a cache in step with decisions that were made elsewhere, for a standby to take over with or an API to ask."""

from paceline.events.decisions import Decision, PoolDeleted, PoolSet, RoomKept, RunsPlaced
from paceline.processors.core.cache.cache import Cache
from paceline.processors.core.cache.memory import Memory
from paceline.projections.evolve import evolve
from paceline.projections.state import State

# Queues and accounts are brought up to date this seldom, so a job that comes and goes in between never enters them.
MOST_UNSETTLED = 5000  # decisions


class Follower:
    """While it is cold it only folds, and the next call of `cache` loads the whole state."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._cache: Cache | None = None
        self._unsettled = 0
        self._pools_changed = False

    @property
    def is_warm(self) -> bool:
        return self._cache is not None

    def cool(self) -> None:
        self._cache = None

    def fold(self, decision: Decision) -> None:
        """In place of `evolve`."""
        if (cache := self._cache) is None:
            evolve(self._state, decision)
            return
        if (kind := type(decision)) is PoolSet or kind is PoolDeleted:
            self._pools_changed = True
        elif self._pools_changed and kind in (RunsPlaced, RoomKept):  # these need their pool's row
            self._pools_changed = False
            cache.update()
        cache.apply(decision)
        self._unsettled += 1
        if cache.outgrown:
            self.cool()

    def end_round(self) -> None:
        if self._cache and (self._pools_changed or self._unsettled >= MOST_UNSETTLED):
            self.cache()

    def cache(self) -> Cache:
        """Up to date with the state. Call it between rounds."""
        cache, self._cache = self._cache, None  # an error leaves it cold
        self._unsettled, self._pools_changed = 0, False
        if cache is None:
            cache = Cache(self._state, Memory())
            cache.load()
        else:
            cache.take_due_jobs()
            cache.take_due_nodes()
        cache.update()
        cache.refresh()
        cache.changes.trim()
        self._cache = cache
        return cache

    def cache_as_loaded(self) -> Cache:
        """One whose rows and columns are those of a new cache too. Decisions may depend on them, and answers do not."""
        if self._cache and not self.cache().has_rows_as_loaded():
            self.cool()
        return self.cache()
