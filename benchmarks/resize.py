"""How long training stands still when a job is resized, in place and under torchrun: `python -m benchmarks.resize`.

The pause is the time between the last step at the old size and the first at the new. It needs PyTorch as the tests do.
"""

import os
import signal
import statistics
import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.cluster import Cluster
from tests.support.training import StepTaken, Training

SIZES = (2, 4, 1, 3)
PACE = 0.1  # seconds of idleness in each step, shared among the workers, in the place of a GPU's work
SETTLED_STEPS = 20
WAIT_TIMEOUT = 300.0


class Resize(NamedTuple):
    change: str
    pause: float  # in all, if the newcomers joined one by one
    took: float  # from the scheduler's answer to the first step at the new size


def resizes(cluster: Cluster, training: Training, job: dict[str, Any]) -> Iterator[Resize]:
    def settled(size: int, since: float) -> list[StepTaken]:
        first = cluster.until(lambda: training.group(size, since), f"{size} workers took a step", WAIT_TIMEOUT)
        cluster.until(lambda: training.steps()[-1].step >= first[0].step + SETTLED_STEPS, "they went on", WAIT_TIMEOUT)
        return first

    def allow(size: int) -> float:
        cluster.apply(job | {"min_instances": 1, "max_instances": size})
        return time.time()

    def measured(change: str, began: float, asked: float, first: list[StepTaken]) -> Resize:
        return Resize(change, pause_between(training.steps(), began, first[0].time), max(0, first[0].time - asked))

    group = settled(SIZES[0], allow(SIZES[0]))
    for before, after in pairwise(SIZES):
        began = time.time()
        asked = allow(after)
        group = settled(after, began)
        yield measured(f"{before} to {after}", began, asked, group)
    killed = time.time()
    os.kill(group[-1].pid, signal.SIGKILL)

    def recovered() -> list[StepTaken]:
        broken = max(taken.time for taken in training.steps() if taken.pid == group[-1].pid)
        whole = training.group(SIZES[-1], broken + 2 * PACE)
        return [] if group[-1].pid in {taken.pid for taken in whole} else whole

    yield measured("a kill, and back to 3", killed, killed, cluster.until(recovered, "it recovered", WAIT_TIMEOUT))


def pause_between(steps: list[StepTaken], began: float, ended: float) -> float:
    """The sum of the gaps in rank 0's steps across which the group changed."""
    leading = sorted((taken for taken in steps if taken.rank == 0 and taken.counted), key=lambda taken: taken.time)
    return sum(
        after.time - before.time
        for before, after in pairwise(leading)
        if began < after.time <= ended and (before.size, before.pid) != (after.size, after.pid)
    )


def usual_step(steps: list[StepTaken]) -> float:
    return statistics.median(b.time - a.time for a, b in pairwise(taken for taken in steps if taken.rank == 0))


def main() -> None:
    print(f"{'':10}{'change':24}{'pause':>9}{'until done':>12}{'load':>7}")
    for name in ("in-place", "torchrun"):
        with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), None, "resize") as cluster:
            cluster.up()
            training = Training(Path(folder) / "training")
            job = training.in_place(PACE, epochs=200) if name == "in-place" else training.under_torchrun(PACE)
            for each in resizes(cluster, training, job | {"name": name, "retries": 10}):
                figures = f"{each.pause:7.2f} s{each.took:10.1f} s{os.getloadavg()[0]:7.1f}"
                print(f"{name:10}{each.change:24}{figures}", flush=True)
            print(f"{name:10}{'(an ordinary step)':24}{usual_step(training.steps()):7.2f} s")


if __name__ == "__main__":
    main()
