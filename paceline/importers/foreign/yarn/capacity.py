"""The capacity scheduler. A queue's capacity and its maximum are each a part of its parent's."""

from collections.abc import Iterable
from fractions import Fraction

from paceline.events.fields import expected, quote
from paceline.events.limits import MAX_RESOURCE_KINDS
from paceline.importers.foreign.keys import Key
from paceline.importers.foreign.result import Draft, Format, Target
from paceline.importers.foreign.values import choice, exact, plain_number, word
from paceline.importers.foreign.yarn import queues
from paceline.importers.foreign.yarn.amounts import EVERY, Amount, Amounts, amount_of, capacity
from paceline.importers.foreign.yarn.properties import PREFIX, Properties
from paceline.importers.foreign.yarn.queues import Exact, Queue

_TOLERANCE = Fraction(5, 100)  # YARN takes 33.33 three times for 100

_ALL = Amount("percent", Fraction(100))
_WHOLE_CLUSTER = (_ALL, Amount("weight", Fraction(1)))  # the root's capacity, as YARN's own tools write it

_state = choice("RUNNING", "STOPPED", "DRAINING")


def _convert(tree: Key, target: Target) -> list[Draft]:
    properties = Properties(tree)
    root = Queue("root", properties["root.queues"])
    if not _names(root.origin):
        cause = f"there are no queues here. Looked for the property {PREFIX}root.queues, and for <allocations>."
        if any("scheduler.fair" in key.name for key in tree.children):
            cause += " The fair scheduler's queues are in its allocation file."
        raise tree.source.error(tree.line, cause)
    size = {resource: Fraction(amount) for resource, amount in target.cluster_size.items()}
    _Reader(properties).read_root(root, size)
    properties.drop_unlisted()
    return queues.pools_of(root, target.cluster_size)


def _names(listed: Key) -> list[str]:
    names = list(dict.fromkeys(filter(None, map(str.strip, listed.read(word, "").split(",")))))
    for name in names:
        if "." in name or len(name.split()) > 1 or ";" in name:
            raise listed.error(f"lists {quote(name)}. Separate names by commas, and put no dot in them.")
    return names


def _factor(value: object) -> Fraction | None:
    return None if word(value) in ("-1", "-1.0") else exact(value)


def _maximum(value: object) -> Amounts:
    amounts = capacity(value)
    if any(amount.mode == "weight" for amount in amounts.values()):
        raise expected("a percentage, or resources such as [memory=10240,vcores=12]", value)
    return amounts


class _Reader:
    def __init__(self, properties: Properties) -> None:
        self._properties = properties
        self._shares_only = False
        self._default_factor = False

    def read_root(self, root: Queue, size: Exact) -> None:
        properties = self._properties
        for name in ("root.capacity", "root.maximum-capacity"):
            if properties[name].read(capacity, {}).get(EVERY) not in _WHOLE_CLUSTER:
                properties[name].drop(queues.NO_ROOT)
        if "Dominant" not in (calculator := properties["resource-calculator"]).read(word, "Dominant"):
            calculator.drop("pools count every resource, and not memory alone")
        self._read_access(root, "root")
        self._read_children(root, "root", size, size)
        if properties["root.state"].read(_state, "RUNNING") != "RUNNING":
            for queue in root.children:
                queue.keys["stopped"] = True
        if self._shares_only:
            root.origin.note(
                "has capacities that need the cluster's size, so they became shares, with no reservation, limit or "
                "user_limit. For those, give --cluster-size cpu=CORES,memory=SIZE."
            )
        if self._default_factor:
            root.origin.note("has queues with no user-limit-factor. As in YARN, it is 1: see their `user_limit`.")

    def _read_access(self, queue: Queue, path: str) -> None:
        queue.submit_acl = self._properties[f"{path}.acl_submit_applications"]
        queue.administer_acl = self._properties[f"{path}.acl_administer_queue"]

    def _read_children(self, parent: Queue, path: str, guaranteed: Exact, maximum: Exact) -> None:
        listed = self._properties[f"{path}.queues"]
        stated = []
        for name in _names(listed):
            key = self._properties[f"{path}.{name}.capacity"]
            parent.add(name, key if key else listed)
            stated.append(key.read(capacity, {}))
            if not key:
                listed.note(f"lists {name}, which has no capacity. As in YARN, that is 0.")
        if len(resources := _resources(guaranteed, stated)) > MAX_RESOURCE_KINDS:
            raise listed.error(f"name more than {MAX_RESOURCE_KINDS} kinds of resource, which is the limit.")
        for resource in resources:
            parts = _divide(listed, guaranteed.get(resource), resource, stated, is_root=not parent.path)
            for queue, part in zip(parent.children, parts, strict=True):
                if part is not None:
                    queue.reservation[resource] = part
        for queue, amounts, share in zip(parent.children, stated, _shares(parent.children, stated), strict=True):
            queue.share = share
            self._shares_only |= _is_unresolved(amounts, queue.reservation)
            self._read_queue(queue, f"{path}.{queue.name}", maximum)

    def _read_queue(self, queue: Queue, path: str, above: Exact) -> None:
        properties = self._properties
        key = properties[f"{path}.maximum-capacity"]
        amounts = {name: each for name, each in key.read(_maximum, {}).items() if each != _ALL}
        for resource in _resources(above, [amounts]):
            if (amount := amount_of(amounts, resource)) is None:
                continue
            if amount.mode == "absolute" and amount.number:
                queue.limit[resource] = amount.number
            elif amount.mode == "absolute":
                key.note(f"gives 0 {resource}, which YARN takes as no maximum of its own.")
            elif resource in above:
                queue.limit[resource] = above[resource] * amount.number / 100
        if _is_unresolved(amounts, queue.limit):
            key.drop(queues.NEEDS_SIZE)
        if properties[f"{path}.state"].read(_state, "RUNNING") != "RUNNING":
            queue.keys["stopped"] = True
        queue.keys["max_running_jobs"] = self._own_or_default(path, "max-parallel-apps").read(queues.job_count)
        self._read_access(queue, path)
        self._read_children(queue, path, queue.reservation, above | queue.limit)
        if not queue.children:
            self._read_leaf(queue, path)

    def _own_or_default(self, path: str, name: str) -> Key:
        return self._properties[f"{path}.{name}"] or self._properties[name]

    def _read_leaf(self, queue: Queue, path: str) -> None:
        if self._properties[f"{path}.ordering-policy"].carry(choice("fifo", "fair")) == "fair":
            queue.keys["order"] = "fair"
        factor = self._own_or_default(path, "user-limit-factor")
        queue.user_factor = factor.read(_factor, Fraction(1))
        self._default_factor |= not factor and any(queue.reservation.values())
        if queue.user_factor is not None and not any(queue.reservation.values()):
            factor.drop("it is a multiple of the queue's reservation, and there is none")


def _resources(known: Exact, stated: Iterable[Amounts]) -> list[str]:
    return sorted(known.keys() | {resource for amounts in stated for resource in amounts} - {EVERY})


def _is_unresolved(amounts: Amounts, resolved: Exact) -> bool:
    relative = [resource for resource, amount in amounts.items() if amount.mode != "absolute"]
    return any(not resolved if resource == EVERY else resource not in resolved for resource in relative)


def _divide(
    listed: Key, whole: Fraction | None, resource: str, stated: list[Amounts], is_root: bool
) -> list[Fraction | None]:
    """Absolute amounts come first. Percentages are of what those leave, and weights divide the rest."""
    amounts = [amount_of(each, resource) for each in stated]
    total = {
        mode: sum((amount.number for amount in amounts if amount and amount.mode == mode), Fraction())
        for mode in ("absolute", "percent", "weight")
    }
    scale: dict[str, Fraction] = {"absolute": Fraction(1)}
    if whole is not None:
        if total["absolute"] > whole and not is_root:  # at the root, the core shrinks them as the cluster does
            scale["absolute"] = whole / total["absolute"]
            listed.note(f"ask for more {resource} than their parent has, so each gets less in proportion.")
        if total["percent"] > 100 + _TOLERANCE:
            listed.note(
                f"have capacities that add up to {plain_number(total['percent'])}%, so they are scaled to 100%."
            )
        left = max(whole - total["absolute"], Fraction())
        scale["percent"] = left / max(total["percent"], _ALL.number)
        scale["weight"] = (left - scale["percent"] * total["percent"]) / (total["weight"] or 1)
    return [amount.number * scale[amount.mode] if amount and amount.mode in scale else None for amount in amounts]


def _shares(siblings: list[Queue], stated: list[Amounts]) -> list[Fraction]:
    """YARN divides spare resources in proportion to capacity. Where resources differ, memory decides."""
    for resource in ("memory", *_resources({}, stated)):
        amounts = [amount_of(each, resource) for each in stated]
        numbers = [amount.number if amount else Fraction() for amount in amounts]
        if {amount.mode for amount in amounts if amount} in ({"percent"}, {"weight"}):
            return numbers
        if all(resource in queue.reservation for queue, amount in zip(siblings, amounts, strict=True) if amount):
            reserved = [queue.reservation.get(resource, Fraction()) for queue in siblings]
            if total := sum(reserved):
                return [100 * part / total for part in reserved]
    if any(amount.number for amounts in stated for amount in amounts.values()):
        siblings[0].origin.note("and its siblings mix kinds of capacity, so their shares are all 1.")
    return [Fraction(1)] * len(siblings)


CAPACITY = Format(convert=_convert, reasons=queues.REASONS)
