"""A sink that speaks for any number of nodes and runs nothing: it keeps to the wire protocol and no more."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice

from paceline.events.bus.base import Bus, Message
from paceline.events.codec.records import decode, encode
from paceline.events.commands import Commands, Heartbeats, StartRuns, run_digest
from paceline.events.inputs import NodeInventory, RunsExited
from paceline.events.specs import SECOND, NodeSpec, Settings

NODES_PER_RECORD = 2000
RUNS_PER_REPORT = 20_000


class SimulatedSink:
    """Runs last until they are stopped, or given to `finish`. `on_start` sees each start once."""

    def __init__(
        self, bus: Bus, nodes: Sequence[NodeSpec], on_start: Callable[[StartRuns], None] | None = None
    ) -> None:
        self.held: dict[str, set[int]] = {node.name: set() for node in nodes}  # started and not yet forgotten
        self.silent: set[str] = set()  # the nodes that send no heartbeats
        self.listening = asyncio.Event()  # while it is clear, commands wait
        self.listening.set()
        self.started = 0
        self.forgotten = 0
        self.interval = Settings().heartbeat_interval
        self._bus, self._on_start = bus, on_start
        self._specs = {node.name: encode(node) for node in nodes}
        self._by_partition: defaultdict[int, list[str]] = defaultdict(list)
        for node in nodes:
            self._by_partition[bus.topics.node_partition(node.name)].append(node.name)
        self._digests = dict.fromkeys(self.held, 0)
        self._cell = ""
        self._applied: defaultdict[int, tuple[int, int]] = defaultdict(lambda: (-1, 0))
        self._whole: defaultdict[int, int] = defaultdict(lambda: -1)
        self._reports: list[NodeInventory | RunsExited] = []
        self._to_report = asyncio.Event()
        self._interval_changed = asyncio.Event()

    async def run(self) -> None:
        topics = self._bus.topics
        starts = await self._bus.ends(topics.partitions(topics.commands))
        async with await self._bus.reader(starts) as reader, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._beat())
            tasks.create_task(self._report())
            while True:
                for record in await reader.read():
                    await self.listening.wait()
                    self._apply(record.partition, decode(record.value))

    def finish(self, runs: Iterable[int], cause: str = "exited", exit_code: int = 0) -> None:
        remaining = iter(runs)
        while some := list(islice(remaining, RUNS_PER_REPORT)):
            count = len(some)
            self._send(
                RunsExited(runs=some, causes=[cause] * count, exit_codes=[exit_code] * count, messages=[""] * count)
            )

    def drop(self, node: str, run: int) -> None:
        """The node no longer knows of this run."""
        if run in self.held[node]:
            self.held[node].remove(run)
            self._digests[node] ^= run_digest(run)

    def _apply(self, partition: int, commands: Commands) -> None:
        self._cell = commands.cell
        if (commands.seq, commands.part) > self._applied[partition]:
            self._applied[partition] = commands.seq, commands.part
            if commands.last:
                self._whole[partition] = commands.seq
            self._carry_out(commands)
        if commands.seq >= self._applied[partition][0] and commands.heartbeat_interval != self.interval:
            self.interval = commands.heartbeat_interval
            self._interval_changed.set()
        for node in commands.inventory:
            if node in self.held:
                self._send(NodeInventory(node=node, seq=self._whole[partition], runs=sorted(self.held[node])))

    def _carry_out(self, commands: Commands) -> None:
        held = self.held
        for start in commands.starts:
            for run, node in zip(start.runs, start.nodes, strict=True):
                if node in held:
                    if run not in held[node]:
                        held[node].add(run)
                        self._digests[node] ^= run_digest(run)
                    self.started += 1
            if self._on_start:
                self._on_start(start)
        for stop in commands.stops:
            self.finish((run for run, node in zip(stop.runs, stop.nodes, strict=True) if node in held), "stopped", 143)
        for forget in commands.forgets:
            for run, node in zip(forget.runs, forget.nodes, strict=True):
                if node in held:
                    self.drop(node, run)
                    self.forgotten += 1

    def _send(self, report: NodeInventory | RunsExited) -> None:
        self._reports.append(report)
        self._to_report.set()

    async def _report(self) -> None:
        while True:
            await self._to_report.wait()
            self._to_report.clear()
            reports, self._reports = self._reports, []
            topic, key = self._bus.topics.reports, self._cell.encode()
            await self._bus.publish_many([Message(topic, encode(report), key) for report in reports])

    async def _beat(self) -> None:
        while True:
            self._interval_changed.clear()
            await self._bus.publish_many([each for partition in self._by_partition for each in self._beats(partition)])
            with suppress(TimeoutError):
                async with asyncio.timeout(self.interval / SECOND):
                    await self._interval_changed.wait()

    def _beats(self, partition: int) -> Iterable[Message]:
        speaking = (name for name in self._by_partition[partition] if name not in self.silent)
        while names := list(islice(speaking, NODES_PER_RECORD)):
            yield Message(self._bus.topics.heartbeats, self._record(partition, names), names[0].encode(), partition)

    def _record(self, partition: int, names: list[str]) -> bytes:
        beats = Heartbeats(
            cell=self._cell,
            interval=self.interval,
            nodes=names,
            specs=[self._specs[name] for name in names],
            seqs=[self._whole[partition]] * len(names),
            digests=[self._digests[name] for name in names],
        )
        return encode(beats)
