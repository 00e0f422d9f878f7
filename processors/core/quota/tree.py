"""The shape of the pool hierarchy, and the reservations that follow from it."""

from collections import Counter, defaultdict

from paceline.events.specs import ROOT_POOL, Resources, parent_pool
from paceline.projections.state import Pool


class PoolTree:
    def __init__(self, pools: dict[str, Pool]) -> None:
        self._pools = pools
        self.children: defaultdict[str, set[str]] = defaultdict(set)
        for name in pools:
            self.add(name)

    def add(self, name: str) -> None:
        if name != ROOT_POOL:
            self.children[parent_pool(name)].add(name)

    def remove(self, name: str) -> None:
        self.children[parent_pool(name)].remove(name)
        self.children.pop(name, None)

    def reservation(self, name: str) -> Resources:
        """What the pool states, and for each resource that it does not, the sum over its children."""
        stated = self._pools[name].spec.reservation
        return self.reserved_below(name) | stated if self.children[name] else stated

    def reserved_below(self, name: str, without: str = "") -> Resources:
        total: Counter[str] = Counter()
        for child in self.children.get(name, ()):
            if child != without:
                total.update(self.reservation(child))
        return dict(sorted(total.items()))
