"""HyperQueue's server, one worker and a client. It answers each line of JSON on its input with one on its output.

It is run by path and imports nothing of Paceline, since HyperQueue forks this process for every task.
"""

import itertools
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

NEW_CLIENT = """
import sys
from hyperqueue import Client, Job
server, output, *command = sys.argv[1:]
job = Job()
job.program(command, stdout=output, stderr=f"{output}.err")
Client(server).submit(job)
"""


class Cell:
    def __init__(self, folder: Path, cluster: LocalCluster) -> None:
        self._folder, self._server, self._client = folder, str(cluster.cluster.server_dir), cluster.client()
        self._numbers = itertools.count()

    def seconds_for(self, tasks: int, jobs: int) -> float:
        """Its wait polls once a second, so the clock stops when the last task's output file is made."""
        outputs = self._new_name()
        outputs.mkdir()
        batch = [Job() for _ in range(jobs)]
        for number in range(tasks):
            batch[number % jobs].program(["/bin/true"], stdout=f"{outputs}/{number}", stderr=f"{outputs}/{number}.err")
        began = time.time()
        submitted = [self._client.submit(job) for job in batch]
        self._client.wait_for_jobs(submitted[-1:])  # polling them all would take cpu from the tasks
        self._client.wait_for_jobs(submitted)  # it raises if one failed
        return max((outputs / str(number)).stat().st_mtime for number in range(tasks)) - began

    def delay(self, command: list[str], new_process: bool) -> int:
        """Nanoseconds from before the request until the time that the command prints."""
        output, began = self._new_name(), time.time_ns()
        if new_process:
            subprocess.run([sys.executable, "-c", NEW_CLIENT, self._server, output, *command], check=True)
        else:
            job = Job()
            job.program(command, stdout=str(output), stderr=f"{output}.err")
            self._client.submit(job)
        deadline = time.monotonic() + 60
        while not (output.exists() and output.stat().st_size) and time.monotonic() < deadline:
            time.sleep(0.02)
        return int(output.read_text()) - began

    def _new_name(self) -> Path:
        return self._folder / f"output-{next(self._numbers)}"


def main() -> None:
    folder, slots = Path(sys.argv[1]), int(sys.argv[2])
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # it prints its progress
    socket.sethostname("localhost")  # its clients and workers dial the host's name
    with LocalCluster(f"{folder}/server", WorkerConfig(cores=slots)) as cluster:
        cell = Cell(folder, cluster)
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            print(json.dumps(getattr(cell, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
