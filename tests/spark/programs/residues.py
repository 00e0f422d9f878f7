"""A plain pyspark application, whose phases wait for files in the folder that it is given."""

import json
import os
import signal
import sys
import time
from pathlib import Path

from pyspark import SparkContext, TaskContext

folder = Path(sys.argv[1])


def pause(name):
    (folder / f"at-{name}").touch()
    while not (folder / name).exists():
        time.sleep(0.05)


def squares(numbers):
    # A stop signals this worker and its JVM at once. Were the worker to die first, the JVM could blame the task.
    signal.signal(signal.SIGTERM, lambda *_: time.sleep(120))
    (folder / f"task-{TaskContext.get().taskAttemptId()}").write_text(os.environ["PACELINE_JOB"])
    pause("finish-tasks")
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    return ((number % 7, number * number) for number in numbers)


(folder / "pid").write_text(str(os.getpid()))
spark = SparkContext(appName="residues")
pause("begin")
sums = spark.parallelize(range(60_000), 6).mapPartitions(squares).reduceByKey(lambda a, b: a + b, 3)
print(json.dumps(sorted(sums.collect())), flush=True)
pause("end")
