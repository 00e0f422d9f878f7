"""Writes a run's output as frames, in segment files named after the offset at which they begin."""

import contextlib
import os
import struct
import time
from collections.abc import Collection
from pathlib import Path

from .masking import Masker
from .output_index import Hold, Totals, create_index, read_hold, write_totals

SEGMENT_PREFIX = "output."
SEGMENTS_KEPT = 4
STDOUT = 1
STDERR = 2
MAX_FRAME = 64 * 1024
FRAME_MARK = 0xF5
FRAME_HEADER = struct.Struct("<BBI")  # mark, stream, length
FIRST_HOLD = 60.0  # seconds in which the reader of an attached run must show up


class OutputLog:
    """Keeps the newest `size` bytes. If it is `attached`, it also keeps all that a reader holds: see `is_full`."""

    def __init__(self, folder: str | Path, size: int, secrets: Collection[bytes] = (), attached: bool = False) -> None:
        self._folder = folder
        self._attached = attached
        self._maskers = {stream: Masker(secrets) for stream in (STDOUT, STDERR)} if secrets else {}
        self._segment_size = size // SEGMENTS_KEPT
        self._starts: list[int] = []
        self._sizes: list[int] = []  # of each segment's output, without the frames' headers
        self._end = 0
        self._file: int | None = None
        self._totals = Totals()
        create_index(folder, Hold(until=time.monotonic() + FIRST_HOLD) if attached else Hold())

    def append(self, stream: int, data: bytes) -> None:
        self._write(stream, self._maskers[stream].feed(data) if self._maskers else data)

    def is_full(self) -> bool:
        """Whether a reader's hold keeps the log over its size. The writer must then wait, since `append` never does."""
        self._rotate(SEGMENTS_KEPT)
        return len(self._starts) > SEGMENTS_KEPT

    def close(self, finished: bool = True) -> None:
        """Readers are told that output may be missing from a log that is not `finished`."""
        for stream, masker in self._maskers.items():
            self._write(stream, masker.finish())
        self._close_segment()
        if finished:
            self._record(end=self._end)

    def _write(self, stream: int, data: bytes) -> None:
        for first in range(0, len(data), MAX_FRAME):
            self._write_frame(stream, data[first : first + MAX_FRAME])

    def _write_frame(self, stream: int, data: bytes) -> None:
        """On a full disk the data is dropped, and counted: the task and its neighbours matter more."""
        frame = FRAME_HEADER.pack(FRAME_MARK, stream, len(data)) + data
        with contextlib.suppress(OSError):
            file = self._segment_for(len(frame))
            position = self._end - self._starts[-1]
            if os.pwrite(file, frame, position) == len(frame):
                self._end += len(frame)
                self._sizes[-1] += len(data)
                return
            os.ftruncate(file, position)
        self._record(dropped=self._totals.dropped + len(data))

    def _record(self, **totals: int) -> None:
        self._totals = self._totals._replace(**totals)
        write_totals(self._folder, self._totals)

    def _close_segment(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _segment_for(self, length: int) -> int:
        if self._file is not None and self._end - self._starts[-1] + length <= self._segment_size:
            return self._file
        self._close_segment()
        self._rotate(SEGMENTS_KEPT - 1)
        self._file = os.open(self._path(self._end), os.O_WRONLY | os.O_CREAT, 0o600)
        self._starts.append(self._end)
        self._sizes.append(0)
        return self._file

    def _rotate(self, kept: int) -> None:
        while len(self._starts) > kept and not (self._attached and read_hold(self._folder).covers(self._starts[1])):
            oldest = self._starts.pop(0)
            self._record(first=self._starts[0], rotated=self._totals.rotated + self._sizes.pop(0))
            with contextlib.suppress(OSError):
                os.unlink(self._path(oldest))

    def _path(self, start: int) -> str:
        return f"{self._folder}/{SEGMENT_PREFIX}{start}"
