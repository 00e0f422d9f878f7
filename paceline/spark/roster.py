"""Which executors an application has, and which to ask for or cancel next. It does no I/O."""

from collections import Counter
from dataclasses import dataclass

from paceline.client import JobView, RunView
from paceline.spark.messages import Gone

MOST_WAITING = 100  # Spark may want an executor for each of a million tasks
EXIT_SECONDS = 10  # for a released executor to exit by itself
FAILED_STARTS_PER_NODE = 3
FAILED_NODES = 5


@dataclass
class Executor:
    id: str
    job: JobView | None = None  # as last seen
    launched: bool = False
    cancel_at: float | None = None  # set once it is no longer wanted
    cancelled: bool = False

    @property
    def waits(self) -> bool:
        return not self.launched and (self.job is None or self.job.started is None)


class Roster:
    def __init__(self, most: int | None = None) -> None:
        self.live: dict[str, Executor] = {}
        self._most, self._wanted, self._last_id = most, 0, 0
        self._failed_starts: Counter[str] = Counter()  # by node, in a row
        self._any_launched = False

    def want(self, total: int) -> None:
        self._wanted = total if self._most is None else min(total, self._most)

    def launched(self, executor_id: str) -> None:
        self._any_launched = True
        if executor := self.live.get(executor_id):
            executor.launched = True

    def release(self, executor_id: str, now: float) -> None:
        if (executor := self.live.get(executor_id)) and executor.cancel_at is None:
            executor.cancel_at = now + EXIT_SECONDS * executor.launched

    def ended(self, executor_id: str, job: JobView, run: RunView | None) -> Gone:
        """`run` is its job's first, the only one that was an executor."""
        executor = self.live.pop(executor_id)
        crashed = run is not None and run.outcome == "failed"
        if run and executor.launched:
            self._failed_starts.pop(run.node, None)
        elif run and crashed:
            self._failed_starts[run.node] += 1
        exit_code = -1 if run is None or run.exit_code is None else run.exit_code
        how, why = (f"{run.outcome} on {run.node}", run.reason) if run else (job.state, job.reason)
        reason = f"{job.name} ended as {how}" + (f": {why}" if why else "")
        return Gone(executor=executor_id, exit_code=exit_code, crashed=crashed, reason=reason)

    def to_add(self) -> list[str]:
        """The ids of executors that are missing. They count as live from now on."""
        kept = self._kept()
        count = min(self._wanted - len(kept), MOST_WAITING - sum(executor.waits for executor in kept))
        added = [str(self._last_id + number + 1) for number in range(count)]
        self._last_id += len(added)
        self.live |= {executor_id: Executor(executor_id) for executor_id in added}
        return added

    def to_cancel(self, now: float) -> list[str]:
        """Surplus executors that run are left to Spark, which knows whose tasks, cache and shuffle files it needs."""
        kept = self._kept()
        waiting = [executor for executor in reversed(kept) if executor.waits]
        for executor in waiting[: max(len(kept) - self._wanted, 0)]:
            executor.cancel_at = now
        due = [it for it in self.live.values() if it.cancel_at is not None and it.cancel_at <= now and not it.cancelled]
        for executor in due:
            executor.cancelled = True
        return [executor.id for executor in due]

    @property
    def excluded_nodes(self) -> list[str]:
        """The nodes on which executors keep failing before they reach the driver."""
        return [node for node, count in self._failed_starts.items() if count >= FAILED_STARTS_PER_NODE]

    @property
    def has_executors(self) -> bool:
        return any(executor.launched for executor in self._kept())

    @property
    def why_none_runs(self) -> str | None:
        kept = self._kept()
        if not all(executor.waits for executor in kept):
            return None
        return next((executor.job.reason for executor in kept if executor.job), None)

    @property
    def cannot_start(self) -> bool:
        """Whether executors have failed to start on every node that could take one, or on the first few alike."""
        if len(self.excluded_nodes) >= FAILED_NODES and not self._any_launched:
            return True
        kept = self._kept()
        fits_nowhere = any(executor.job and executor.job.code == "no_fit" for executor in kept)
        return bool(self.excluded_nodes) and fits_nowhere and all(executor.waits for executor in kept)

    def _kept(self) -> list[Executor]:
        return [executor for executor in self.live.values() if executor.cancel_at is None]
