"""Measures what a node's runs really use, and reports it when the scheduler's figure is too far off."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from paceline.events.inputs import UsageMeasured
from paceline.events.specs import CORE, DEVICE, SECOND, NodeSpec, Resources, device_numbers
from paceline.sinks.agent.gpus import Gpus
from paceline.sinks.agent.notes import Note, read_note
from paceline.sinks.agent.runs import NodeRuns
from paceline.sinks.common.run_folders import folder_name
from paceline.sinks.supervisor.cgroups import Cgroup
from paceline.sinks.supervisor.records import Started
from paceline.sinks.supervisor.tree import Family

RISE = 0.02  # of the node
FALL = 0.05
CALM_SAMPLES = 4  # how long a fall must last
YOUNG_SAMPLES = 3  # how long a run counts at its full ask
_LONGEST_PAUSE = 1.0
_SHORTEST_PAUSE = 0.2  # cpu time is too coarse for less


class Use(NamedTuple):
    cpu: int = 0
    memory: int = 0
    gpu: int = 0

    @classmethod
    def of(cls, resources: Resources) -> "Use":
        return cls(*(resources.get(name, 0) for name in cls._fields))


def total(uses: Collection[Use]) -> Use:
    return Use(*map(sum, zip(*uses, strict=True)))


class Gauge:
    """One run's use, from its cgroup or else its process tree. What cannot be measured counts as all that it asks."""

    def __init__(self, started: Started, note: Note) -> None:
        self.ask = Use() if note.revocable else Use.of(note.resources)
        self.is_waiting = not started["pid"]
        self._note, self._pid = note, started["pid"]
        self._cgroup = Cgroup(started["cgroup"]) if started["cgroup"] else None
        self._samples = 0
        self._last: tuple[float, float] | None = None

    @property
    def is_young(self) -> bool:
        return self._samples <= YOUNG_SAMPLES

    def sample(self, family: Family, gpu_use: Mapping[int, int]) -> Use:
        self._samples += 1
        if self._note.revocable or self._note.remote or self._samples < YOUNG_SAMPLES:
            return self.ask
        now, (seconds, memory) = time.monotonic(), self._read(family)
        last, self._last = self._last, (now, seconds)
        if last is None:
            return self.ask
        devices = device_numbers(self._note.gpus)
        gpu = min(sum(gpu_use.get(device, DEVICE) for device in devices), self.ask.gpu)
        return Use(max(round((seconds - last[1]) / (now - last[0]) * CORE), 0), memory, gpu)

    def _read(self, family: Family) -> tuple[float, int]:
        if self._cgroup:
            seconds, memory = self._cgroup.cpu_seconds(), self._cgroup.working_set()
            if seconds is not None and memory is not None:
                return seconds, memory
        seconds, memory = 0.0, 0
        for pid in family.trees([self._pid]):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                seconds += sum(process.cpu_times()[:4])  # with that of the children that it has waited for
                memory += process.memory_info().rss
        return seconds, memory


class Belief:
    """What the scheduler takes the node's usage to be: the last report, and the asks of live runs placed since."""

    def __init__(self, capacity: Use) -> None:
        self._capacity = capacity
        self._reported: Use | None = None
        self._counted: set[str] = set()
        self._recent: deque[Use] = deque(maxlen=CALM_SAMPLES)

    def forget(self) -> None:
        self._reported = None

    def correct(self, use: Use, asks: Mapping[str, Use], is_measured: bool) -> Use | None:
        """What to report, if anything. It is the peak of the latest samples, so that a dip makes no slack."""
        self._recent.append(use)
        peak = Use(*map(max, zip(*self._recent, strict=True)))
        due = is_measured
        if self._reported is not None:
            believed = total([self._reported, *(ask for name, ask in asks.items() if name not in self._counted)])
            sizes = list(zip(use, peak, believed, self._capacity, strict=True))
            rose = any(now - held >= RISE * size for now, _, held, size in sizes if size)
            fell = any(held - most >= FALL * size for _, most, held, size in sizes if size)
            due = rose or (fell and is_measured)
        if not due:
            return None
        self._reported, self._counted = peak, set(asks)
        return peak


class UsageMeter:
    def __init__(self, folder: Path, spec: NodeSpec, runs: NodeRuns, gpus: Gpus) -> None:
        self.belief = Belief(Use.of(spec.resources))
        self._folder, self._node, self._runs, self._gpus = folder, spec.name, runs, gpus
        self._gauges: dict[str, Gauge] = {}

    async def run(self, send: Callable[[UsageMeasured], Awaitable[bool]]) -> None:
        """`send` says whether it could. An idle node sends nothing."""
        while True:
            pause = self._runs.saved.heartbeat_interval / SECOND
            await asyncio.sleep(min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE))
            applied, held = self._runs.saved.applied, self._runs.saved.held
            names = {folder_name(applied.cell, run) for run in held} & self._runs.supervisor.live
            if not names:
                continue
            use = await asyncio.to_thread(self._sample, names)
            asks = {name: gauge.ask for name, gauge in self._gauges.items()}
            is_measured = any(not gauge.is_young and any(gauge.ask) for gauge in self._gauges.values())
            report = self.belief.correct(use, asks, is_measured)
            if report and applied.cell == self._runs.saved.applied.cell:
                columns = {name: [amount] for name, amount in report._asdict().items()}
                if not await send(UsageMeasured(seq=applied.whole_seq, nodes=[self._node], **columns)):
                    self.belief.forget()

    def _sample(self, names: set[str]) -> Use:
        known, self._gauges = self._gauges, {}
        for name in names:
            if name in known and not known[name].is_waiting:
                self._gauges[name] = known[name]
            elif found := read_note(self._folder, name):
                self._gauges[name] = Gauge(*found)
        family = Family()
        return total([gauge.sample(family, self._gpus.use) for gauge in self._gauges.values()])
