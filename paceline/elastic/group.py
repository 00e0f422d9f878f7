"""PyTorch's default process group, for as long as one lineup lasts."""

import sys
import threading
import time
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from paceline.elastic.monitor import GroupMonitor
from paceline.elastic.rendezvous import Agreement

JOIN_TIMEOUT = timedelta(seconds=20)  # all workers are ready by then, so it expires only if one dies
_COLLECTIVE_TIMEOUT = timedelta(minutes=30)
_STALL = timedelta(seconds=0.5)


class BrokenGroupError(Exception):
    """A worker has died, or given the group up."""


class Group:
    def __init__(self, agreement: Agreement, backend: str, monitor: GroupMonitor) -> None:
        self.lineup, self.rank, self.size = agreement.lineup, agreement.rank, len(agreement.lineup.runs)
        self.monitor = monitor
        try:
            self._join(agreement, backend)
        except RuntimeError as error:
            monitor.close()
            # PyTorch numbers its groups, and counts a failed one too until a default group is destroyed.
            _init_process_group("gloo", dist.HashStore(), 0, 1)
            dist.destroy_process_group()
            if self.size == 1:
                raise
            raise BrokenGroupError(_first_line(error)) from None
        dist.distributed_c10d._set_pg_timeout(_COLLECTIVE_TIMEOUT)

    def close(self) -> None:
        self.monitor.close()
        dist.destroy_process_group()

    def sum(self, tensor: torch.Tensor) -> None:
        self._finish(dist.all_reduce(tensor, async_op=True), tensor)

    def share(self, data: bytes | None, source: int) -> bytes:
        """The source's bytes, which may not be empty."""
        length = torch.tensor([len(data or b"")])
        self._finish(dist.broadcast(length, source, async_op=True), length)
        buffer = bytearray(data or int(length))
        tensor = torch.frombuffer(buffer, dtype=torch.uint8)
        self._finish(dist.broadcast(tensor, source, async_op=True), tensor)
        return data or bytes(buffer)

    def _join(self, agreement: Agreement, backend: str) -> None:
        store = dist.TCPStore(
            agreement.address,
            self.lineup.port,
            is_master=agreement.listener is not None,
            timeout=JOIN_TIMEOUT,
            wait_for_workers=False,
            master_listen_fd=agreement.listener.detach() if agreement.listener else None,
        )
        _init_process_group(backend, store, self.rank, self.size)

    def _finish(self, work: Any, tensor: torch.Tensor) -> None:
        try:
            # To NCCL a wait that times out is fatal, so only collectives on the cpu are polled.
            while tensor.is_cpu and not _completes(work):
                if self.monitor.group_is_broken() and not work.is_completed():
                    threading.Thread(target=_hold, args=(dist.group.WORLD, work), daemon=True).start()
                    raise BrokenGroupError("a worker is gone")
            work.wait()
        except RuntimeError as error:
            raise BrokenGroupError(_first_line(error)) from None


def _init_process_group(backend: str, store: Any, rank: int, size: int) -> None:
    hook = sys.excepthook  # which each call wraps once more, to put its rank before every line
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=JOIN_TIMEOUT)
    sys.excepthook = hook


def _completes(work: Any) -> bool:
    try:
        work.wait(_STALL)
    except RuntimeError:
        return bool(work.is_completed())
    return True


def _hold(_group: object, work: Any) -> None:
    """Freeing a group waits for its collectives, so one that is given up must stay alive until they fail."""
    while not work.is_completed():
        time.sleep(1)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
