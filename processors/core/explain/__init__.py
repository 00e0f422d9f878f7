"""Says why jobs wait, where pools stand and what an autoscaler should add.

It writes the memory of the last reason given to each scheduling class, and otherwise only reads.
"""

from paceline.processors.core.cache.cache import Cache
from paceline.processors.core.cache.memory import Memory
from paceline.processors.core.explain.autoscaling import unmet_demand
from paceline.processors.core.explain.job import explain_ended, explain_live
from paceline.processors.core.explain.pools import pools_of
from paceline.projections.state import State

__all__ = ["explain_ended", "explain_live", "pools_of", "snapshot", "unmet_demand"]


def snapshot(state: State) -> Cache:
    """A cache to ask questions of. Nothing here changes the state."""
    cache = Cache(state, Memory())
    cache.load()
    cache.update()
    cache.refresh()
    return cache
