"""The commands of one round. They follow from the journal alone, so every dispatcher writes the same records."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter

import msgspec

from paceline.events import decisions as d
from paceline.events.bus.base import MAX_RECORD_BYTES
from paceline.events.bus.topics import Topics
from paceline.events.commands import Commands, EraseVolume, ForgetRuns, Gang, Membership, NoteReady, StartRuns, StopRuns
from paceline.events.inputs import RunsExited
from paceline.processors.dispatch.erasures import Erasures
from paceline.processors.dispatch.launches import by_launch
from paceline.processors.dispatch.members import Memberships
from paceline.processors.dispatch.ports import Ports
from paceline.projections.state import Job, Run, State

# MessagePack sizes stand in for Avro's, which cost far more to find and are at most a quarter larger.
RECORD_BUDGET = MAX_RECORD_BYTES * 3 // 4
COLUMN_LENGTH = 500

# A bare name asks that node for its inventory.
Order = StartRuns | StopRuns | ForgetRuns | Membership | NoteReady | EraseVolume | str


class RoundCommands:
    """Call `see` with each decision just before it is folded, while the state still has the runs that it ends."""

    def __init__(self, state: State, ports: Ports, members: Memberships, erasures: Erasures, topics: Topics) -> None:
        self.touched: set[str] = set()  # the nodes whose set of runs changes
        self.unstartable: list[RunsExited] = []
        self._state, self._partitions, self._partition_of = state, topics.node_partitions, topics.node_partition
        self._ports, self._members, self._erasures = ports, members, erasures
        self._placed: list[d.RunsPlaced] = []
        self._orders: defaultdict[int, list[Order]] = defaultdict(list)
        self._gangs: dict[int, Gang] = {}

    def see(self, event: d.Decision) -> None:
        self._members.see(event)
        match event:
            case d.RunsPlaced():
                self._placed.append(event)
                self.touched.update(event.nodes)
            case d.RunsStopping():
                self._stop(self._state.jobs[event.job], event.runs)
            case d.RunsReady():
                self._note_ready(event)
            case d.VolumesDeleted(erase=True):
                for erasure in self._erasures.add(event.volumes):
                    self._orders[self._partition_of(erasure.node)].append(erasure)
            case d.RunsEnded():
                self._ports.release(event.runs)
                for partition, runs in self._divide(self._state.runs[run] for run in event.runs):
                    self._forget(partition, _ids(runs), _nodes(runs))
            case d.OrphansFound():
                for first in range(0, len(event.runs), COLUMN_LENGTH):
                    orphans = event.runs[first : first + COLUMN_LENGTH]
                    self._forget(self._partition_of(event.node), orphans, [event.node] * len(orphans))
            case d.NodesJoined():
                for node in event.nodes:
                    self._orders[self._partition_of(node.name)] += [node.name, *self._erasures.of(node.name)]
                    self._repeat_stops(node.name)
            case d.SettingsChanged() if event.settings.heartbeat_interval != self._interval:
                for partition in range(self._partitions):
                    self._orders.setdefault(partition, [])

    def finish(self, cell: str) -> Iterator[tuple[int, Commands]]:
        """Each record with its partition. Call it once the round is folded."""
        starts: defaultdict[int, list[Order]] = defaultdict(list)
        memberships = self._members.take()
        for placed in self._placed:
            for partition, start in self._starts(placed, memberships.get(placed.job)):
                starts[partition].append(start)
        for membership in memberships.values():
            if _size(membership) <= RECORD_BUDGET:  # if not, the runs that made it so large are unstartable
                for partition in set(map(self._partition_of, membership.nodes)):
                    self._orders[partition].append(membership)
        seq = self._state.cell.seq
        for partition in sorted({*starts, *self._orders}):
            for record in pack(starts[partition] + self._orders[partition], cell, seq, self._interval):
                yield partition, record

    @property
    def _interval(self) -> int:
        return self._state.cell.settings.heartbeat_interval

    def _stop(self, job: Job, numbers: list[int]) -> None:
        """Only a ready run gets the `stop_delay`, since only a ready run can have clients."""
        by_delay: defaultdict[int, list[Run]] = defaultdict(list)
        for run in map(job.runs.__getitem__, numbers):
            by_delay[job.template_at(run.version).stop_delay if run.ready else 0].append(run)
        for delay, alike in by_delay.items():
            for partition, runs in self._divide(alike):
                stop = StopRuns(runs=_ids(runs), nodes=_nodes(runs), grace=job.spec.stop_grace, delay=delay)
                self._orders[partition].append(stop)

    def _repeat_stops(self, node: str) -> None:
        """A node that was down for long may have missed its stop commands."""
        for _, run in sorted(self._state.runs_on.get(node, {}).items()):
            if run.stop and run.cut_off:
                self._stop(self._state.jobs[run.job], [run.id])

    def _note_ready(self, event: d.RunsReady) -> None:
        for partition, runs in self._divide(self._state.runs[run] for run in event.runs):
            self._orders[partition].append(NoteReady(runs=_ids(runs), nodes=_nodes(runs), ready=event.ready))

    def _forget(self, partition: int, runs: list[int], nodes: list[str]) -> None:
        self._orders[partition].append(ForgetRuns(runs=runs, nodes=nodes))
        self.touched.update(nodes)

    def _divide(self, runs: Iterable[Run]) -> Iterator[tuple[int, list[Run]]]:
        by_partition: defaultdict[int, list[Run]] = defaultdict(list)
        partition_of = self._partition_of
        for run in runs:
            by_partition[partition_of(run.node)].append(run)
        for partition, together in by_partition.items():
            for first in range(0, len(together), COLUMN_LENGTH):
                yield partition, together[first : first + COLUMN_LENGTH]

    def _starts(self, placed: d.RunsPlaced, membership: Membership | None) -> Iterator[tuple[int, StartRuns]]:
        job = self._state.jobs.get(placed.job)
        numbers = range(placed.first_run, placed.first_run + len(placed.instances))
        live = [job.runs[number] for number in numbers if number in job.runs] if job else []
        if job is None or not live:
            return
        gang = self._gang(job) if job.template_at(placed.version).gang and not membership else None
        volumes, successors = self._state.volumes_of(job), job.rollout.successors if job.rollout else {}
        for launch, alike in by_launch(job, placed.version, live):
            for partition, runs in self._divide(alike):
                own = [volumes[run.instance] for run in runs] if volumes else []
                start = StartRuns(
                    launch=launch,
                    runs=_ids(runs),
                    nodes=_nodes(runs),
                    instances=[run.instance for run in runs],
                    attempts=[run.attempt for run in runs],
                    gpus=[run.gpus for run in runs] if placed.gpus else [],
                    volumes=[volume.id for volume in own],
                    used_volumes=[each.id for each in own if each.id not in self._state.nodes[each.node].blank_volumes],
                    fence_base=self._state.cell.fence_base,
                    successors=[run.id for run in runs if run.instance in successors] if successors else [],
                    gang=gang,
                    membership=membership,
                )
                if (size := _size(start)) <= RECORD_BUDGET:
                    yield partition, start
                else:
                    self.unstartable.append(_too_large(start.runs, size))

    def _gang(self, job: Job) -> Gang:
        if job.id not in self._gangs:
            members = sorted(job.runs.values(), key=attrgetter("instance"))
            addresses = [self._state.nodes[run.node].spec.address for run in members]
            self._gangs[job.id] = Gang(
                groups=[job.template_at(run.version).group_of(run.instance).name for run in members],
                nodes=_nodes(members),
                addresses=addresses,
                ports=list(map(self._ports.assign, _ids(members), addresses)),
            )
        return self._gangs[job.id]


def pack(orders: Iterable[Order], cell: str, seq: int, interval: int) -> Iterator[Commands]:
    """As few records as hold the orders, and at least one."""
    parts: list[list[Order]] = [[]]
    room = RECORD_BUDGET
    for order in orders:
        size = _size(order)
        if size > room:
            parts.append([])
            room = RECORD_BUDGET
        parts[-1].append(order)
        room -= size
    for number, part in enumerate(parts):
        yield Commands(
            cell=cell,
            seq=seq,
            part=number,
            last=number == len(parts) - 1,
            heartbeat_interval=interval,
            starts=[order for order in part if isinstance(order, StartRuns)],
            stops=[order for order in part if isinstance(order, StopRuns)],
            forgets=[order for order in part if isinstance(order, ForgetRuns)],
            memberships=[order for order in part if isinstance(order, Membership)],
            readiness=[order for order in part if isinstance(order, NoteReady)],
            erasures=[order for order in part if isinstance(order, EraseVolume)],
            inventory=[order for order in part if isinstance(order, str)],
        )


def _too_large(runs: list[int], size: int) -> RunsExited:
    message = f"its command, environment and list of peers take {size} bytes, and a node can be sent {RECORD_BUDGET}"
    count = len(runs)
    return RunsExited(runs=runs, causes=["unstartable"] * count, exit_codes=[-1] * count, messages=[message] * count)


def _size(order: Order) -> int:
    return len(msgspec.msgpack.encode(order))


def _ids(runs: list[Run]) -> list[int]:
    return [run.id for run in runs]


def _nodes(runs: list[Run]) -> list[str]:
    return [run.node for run in runs]
