"""A Slurm cluster of one node on loopback, tuned for short jobs, with no accounting and no cgroups."""

import getpass
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.kafka_cell import WAIT_TIMEOUT
from benchmarks.peers.figure import require
from tests.support.kafka import free_port

JOB = "#!/bin/true\n"  # so that no shell starts
CONFIG = """\
ClusterName=peer
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldDebug=error
SlurmdDebug=error
JobCompType=jobcomp/filetxt
JobCompLoc={folder}/completed
MaxArraySize=100000
MpiDefault=none
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs={slots}
PartitionName=p Nodes=n1 Default=YES State=UP
"""


class Slurm:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "SBATCH"))}
        self.env["SLURM_CONF"] = str(folder / "slurm.conf")

    def run(self, name: str, *arguments: str, given: str = "") -> str:
        command = [program(name), *arguments]
        done = subprocess.run(
            command, input=given, env=self.env, cwd=self.folder, capture_output=True, text=True, timeout=WAIT_TIMEOUT
        )
        require(done.returncode == 0, f"{name} failed: {done.stderr}")
        return done.stdout

    def seconds_for(self, tasks: int, jobs: int) -> float:
        """From before the first `sbatch` until the last task has ended. The tasks of one job are an array."""
        before, began = len(self._completed()), time.perf_counter()
        array = [f"--array=1-{tasks // jobs}"] if tasks > jobs else []
        for _ in range(jobs):
            self.run("sbatch", "--output=%j.out", *array, given=JOB)
        self.until(lambda: len(self._completed()) >= before + tasks, "every job ended")
        took = time.perf_counter() - began
        require(all("JobState=COMPLETED" in line for line in self._completed()), "A job of Slurm's failed.")
        self.until(lambda: not self.run("squeue", "--noheader"), "the queue is empty")
        return took

    def delay(self, command: list[str], new_process: bool) -> int:
        """Nanoseconds from before `srun` until the time that the command prints."""
        assert new_process
        began = time.time_ns()
        return int(self.run("srun", *command)) - began

    def _completed(self) -> list[str]:
        file = self.folder / "completed"
        return file.read_text().splitlines() if file.exists() else []

    def until(self, check: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + WAIT_TIMEOUT
        while not check():
            require(time.monotonic() < deadline, f"Under Slurm it never happened that {what}:\n{self._log()}")
            time.sleep(0.02)

    def _log(self) -> str:
        return (self.folder / "daemons.log").read_text()[-2000:]

    @contextmanager
    def daemon(self, name: str, *arguments: str) -> Iterator[None]:
        with (
            (self.folder / "daemons.log").open("ab") as log,
            subprocess.Popen([program(name), *arguments], env=self.env, stdout=log, stderr=log) as process,
        ):
            try:
                yield
            finally:
                process.kill()


def program(name: str) -> str:
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    require(found, f"`{name}` is not on the PATH. On Debian: apt-get install slurm-wlm munge. Or give --alone.")
    return str(found)


@contextmanager
def running_slurm(slots: int) -> Iterator[Slurm]:
    with tempfile.TemporaryDirectory(prefix="paceline-slurm-") as root, ExitStack() as daemons:
        slurm = Slurm(folder := Path(root))
        folder.chmod(0o711)  # munged insists that anyone can reach its socket
        for name in ("state", "spool"):
            (folder / name).mkdir()
        ports = {"controller_port": free_port(), "node_port": free_port()}
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, user=getpass.getuser(), slots=slots, **ports))
        slurm.run("mungekey", f"--keyfile={folder}/munge.key")
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        daemons.enter_context(slurm.daemon("munged", "--foreground", f"--socket={folder}/munge.socket", *files))
        slurm.until((folder / "munge.socket").exists, "munged listens")
        daemons.enter_context(slurm.daemon("slurmctld", "-D"))
        daemons.enter_context(slurm.daemon("slurmd", "-D", "-N", "n1"))
        slurm.until(lambda: slurm.run("sinfo", "--noheader", "--format=%T").strip() == "idle", "the node is idle")
        yield slurm
