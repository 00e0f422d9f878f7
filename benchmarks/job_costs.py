"""What a job costs outside the core, beside the last release: python -m benchmarks.job_costs [JOBS]

The busy cell's jobs are sent to a cell with room for them, so many a round, and end in the next round.
"""

import json
import os
import subprocess
import sys
from itertools import islice
from pathlib import Path

from benchmarks.measuring import report
from benchmarks.peers.busy_cell import submission
from benchmarks.peers.churn import POOLS, unlike_jobs
from benchmarks.release import RELEASE, released_python

JOBS = 5000
JOBS_A_ROUND = (1, 20, 250)
WORKER = Path(__file__).with_name("job_costs_worker.py")


def measure(jobs: int) -> list[list[object]]:
    requests = [submission(job) | {"id": os.urandom(12).hex()} for job in islice(unlike_jobs(), jobs)]
    work = json.dumps({"pools": POOLS, "requests": requests, "jobs_a_round": JOBS_A_ROUND}).encode()
    ours, theirs = (
        json.loads(subprocess.run([*python, WORKER], input=work, stdout=subprocess.PIPE, check=True).stdout)
        for python in ([sys.executable, "-P"], released_python())
    )
    return [[key, f"{ours[key]:,.0f}", f"{theirs[key]:,.0f}", f"{theirs[key] / ours[key]:.1f}"] for key in ours]


if __name__ == "__main__":
    report(["for each job", "now", RELEASE, "ratio"], lambda: measure(int(sys.argv[1]) if sys.argv[1:] else JOBS))
