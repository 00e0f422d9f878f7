"""Ending what an application leaves behind."""

import time
from contextlib import suppress
from typing import Any

import psutil

from paceline.client import Client, PacelineError
from paceline.spark.executor_job import APP_LABEL
from paceline.spark.messages import tell_user
from paceline.spark.roster import EXIT_SECONDS

_LAST_WAIT_SECONDS = 60.0
_DRIVER_GRACE_SECONDS = 5.0


def end_jobs(client: Client, app_id: str, leaving: frozenset[str] = frozenset()) -> None:
    """Cancel what is left of an application, and wait for it to end. Those `leaving` get time to exit by themselves."""
    label, began = f"{APP_LABEL}={app_id}", time.monotonic()
    cancelled: set[str] = set()
    try:
        while live := [job.name for job in client.jobs(states=("pending", "running"), labels=[label])]:
            waited = time.monotonic() - began
            if waited > _LAST_WAIT_SECONDS:
                raise PacelineError("they are cancelled, but their nodes have not confirmed it.")
            due = set(live) - cancelled - (leaving if waited < EXIT_SECONDS else frozenset())
            client.send(map(cancellation, sorted(due)))
            cancelled |= due
            client.poll(live[0], 1)
    except PacelineError as error:
        tell_user(f"executors may be left: {error} `paceline get jobs --label {label}` lists them.")


def cancellation(name: str) -> dict[str, Any]:
    return {"id": f"{name}-cancel", "cancel": name}


def end_processes(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
    for process in psutil.wait_procs(processes, timeout=_DRIVER_GRACE_SECONDS)[1]:
        with suppress(psutil.Error):
            process.kill()
