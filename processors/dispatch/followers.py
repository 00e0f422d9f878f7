"""The accepted requests about each live job, besides the one that submitted it. Each is told how the job ends.

A service may be applied again every minute for years, so they are kept on disk and not in the state.
"""

from collections.abc import Iterator

from paceline.projections.store.snapshots import Snapshots


class Followers:
    def __init__(self, store: Snapshots) -> None:
        self._store = store

    def add(self, job: int, request: str) -> None:
        count = int(self._store.get(_key(job)) or 0)
        self._store.put(_key(job, count), request.encode())
        self._store.put(_key(job), str(count + 1).encode())

    def take(self, job: int) -> Iterator[str]:
        """Their ids, oldest first. They are then forgotten."""
        if count := self._store.get(_key(job)):
            for number in range(int(count)):
                yield (self._store.get(_key(job, number)) or b"").decode()
                self._store.delete(_key(job, number))
            self._store.delete(_key(job))


def _key(job: int, number: int | None = None) -> bytes:
    return f"followers/{job}/{'' if number is None else number}".encode()
