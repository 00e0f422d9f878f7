"""The nodes as a bounded number of tiles: one for each node where they fit, else one for each stretch of names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import ceil
from operator import attrgetter

from msgspec import Struct

from paceline.events.specs import DEVICE, GPU_MODEL_LABEL, NODE_LABEL, RACK_LABEL
from paceline.events.wire.views import NodeCondition
from paceline.projections.state import Node, State
from paceline.projections.store.series import RESOURCES
from paceline.projections.views.entities import node_condition

MOST_TILES = 2000
MOST_GROUPS = 24
MOST_DEVICES = 16  # that one tile shows apart
_MOST_LABELS = 50
_MAPS_KEPT = 16


class Plot(Struct, gc=False):
    """What the map needs of one node. Amounts are in the order of `RESOURCES`."""

    name: str
    labels: dict[str, str]
    condition: NodeCondition
    capacity: list[int]
    used: list[int]
    devices: list[int]
    busy_gpus: int  # as last measured
    failed_gpus: int


class Tile(Struct, kw_only=True, omit_defaults=True):
    """The nodes from `first` to `last`. `closed` ones are cordoned or draining.

    `fill` is the part that is allocated, of each resource that they have. A single node has `devices` too:
    the same for each GPU, or -1 for one that has failed.
    """

    first: str
    last: str | None = None
    nodes: int = 1
    lost: int = 0
    closed: int = 0
    fill: dict[str, float]
    devices: list[float] = []


class TileGroup(Struct, kw_only=True):
    """The nodes with one `value` of the label. It is null for those that lack it, and for the `rest` of many."""

    value: str | None
    rest: bool
    nodes: int
    fill: dict[str, float]
    tiles: list[Tile]


class NodeMap(Struct, kw_only=True):
    """`labels` are those that it could be grouped by, and `label` the one that it is."""

    label: str | None
    labels: list[str]
    nodes: int
    nodes_per_tile: int
    groups: list[TileGroup]


class MapBuilder:
    """A summary of every node, worked out once for all the maps of one state."""

    def __init__(self, state: State, held: Iterable[tuple[str, list[int], list[int]]]) -> None:
        """`held` has each node's name, and what its runs hold: of `RESOURCES`, and of each GPU."""
        self.plots = sorted((_plot(state.nodes[name], used, gpus) for name, used, gpus in held), key=attrgetter("name"))
        values: defaultdict[str, set[str]] = defaultdict(set)
        bearers: Counter[str] = Counter()
        for plot in self.plots:
            for key, value in plot.labels.items():
                values[key].add(value)
                bearers[key] += 1
        del bearers[NODE_LABEL]
        self._labels = sorted(key for key, _ in bearers.most_common(_MOST_LABELS))
        telling = [key for key in (GPU_MODEL_LABEL, RACK_LABEL, *self._labels) if 0 < len(values[key]) <= MOST_GROUPS]
        self._best_label = telling[0] if telling else None
        self._drawn: dict[tuple[str | None, ...], NodeMap] = {}

    def draw(self, label: str | None, group: str | None = None, first: str = "", last: str = "") -> NodeMap:
        """With no label it chooses one. `group`, `first` and `last` narrow it to what one tile of a wider map held."""
        key = label, group, first, last
        if (drawn := self._drawn.get(key)) is None:  # several threads may draw at once
            if len(self._drawn) >= _MAPS_KEPT:
                self._drawn.clear()
            drawn = self._drawn[key] = self._draw(*key)
        return drawn

    def _draw(self, label: str | None, group: str | None, first: str, last: str) -> NodeMap:
        label = self._best_label if label is None else label or None
        groups = _grouped(self.plots, label)
        if group is not None:
            groups = {key: plots for key, plots in groups.items() if key == group}
        if first or last:
            groups = {key: _between(plots, first, last) for key, plots in groups.items()}
        count = sum(map(len, groups.values()))
        size = max(1, ceil(count / (MOST_TILES - len(groups))))
        drawn = [_group(key, plots, size) for key, plots in groups.items() if plots]
        return NodeMap(label=label, labels=self._labels, nodes=count, nodes_per_tile=size, groups=drawn)


def _grouped(plots: list[Plot], label: str | None) -> dict[str, list[Plot]]:
    """By the name that `draw` takes for a group: `=VALUE`, `rest` or `none`."""
    values = [plot.labels.get(label or "") for plot in plots]
    counts = Counter(value for value in values if value is not None)
    keys: dict[str | None, str] = {value: f"={value}" for value, _ in sorted(counts.most_common(MOST_GROUPS))}
    groups: dict[str, list[Plot]] = {key: [] for key in (*keys.values(), "rest", "none")}
    keys[None] = "none"
    for plot, value in zip(plots, values, strict=True):
        groups[keys.get(value, "rest")].append(plot)
    return groups


def _between(plots: list[Plot], first: str, last: str) -> list[Plot]:
    return [plot for plot in plots if first <= plot.name and (not last or plot.name <= last)]


def _group(key: str, plots: list[Plot], size: int) -> TileGroup:
    return TileGroup(
        value=key[1:] if key.startswith("=") else None,
        rest=key == "rest",
        nodes=len(plots),
        fill=_fill(plots),
        tiles=[_tile(plots[start : start + size]) for start in range(0, len(plots), size)],
    )


def _tile(plots: Sequence[Plot]) -> Tile:
    conditions = [plot.condition for plot in plots]
    return Tile(
        first=plots[0].name,
        last=plots[-1].name if len(plots) > 1 else None,
        nodes=len(plots),
        lost=conditions.count("lost"),
        closed=conditions.count("closed"),
        fill=_fill(plots),
        devices=[amount / DEVICE for amount in plots[0].devices] if len(plots) == 1 else [],
    )


def _fill(plots: Sequence[Plot]) -> dict[str, float]:
    amounts = zip(RESOURCES, _sums(p.used for p in plots), _sums(p.capacity for p in plots), strict=True)
    return {name: round(used / capacity, 3) for name, used, capacity in amounts if capacity}


def _sums(rows: Iterable[list[int]]) -> Iterable[int]:
    return map(sum, zip(*rows, strict=True))


def _plot(node: Node, used: list[int], devices: list[int]) -> Plot:
    spec = node.spec
    devices = devices if len(devices) <= MOST_DEVICES else []
    for device in spec.failed_gpus:
        if device < len(devices):
            devices[device] = -DEVICE
    capacity, busy = [spec.resources.get(name, 0) for name in RESOURCES], node.usage.gpu if node.usage else 0
    return Plot(spec.name, spec.labels, node_condition(node), capacity, used, devices, busy, len(spec.failed_gpus))
