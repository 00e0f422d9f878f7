"""Writes a run's output as frames, in segment files named after the offset at which they begin."""

import contextlib
import os
import struct
from collections.abc import Collection
from pathlib import Path

from .masking import Masker

SEGMENT_PREFIX = "output."
SEGMENTS_KEPT = 4
STDOUT = 1
STDERR = 2
MAX_FRAME = 64 * 1024
FRAME_MARK = 0xF5
FRAME_HEADER = struct.Struct("<BBI")  # mark, stream, length


class OutputLog:
    """Keeps at most `size` bytes, the newest. A run that prints nothing costs no file."""

    def __init__(self, folder: Path, size: int, secrets: Collection[bytes] = (), attached: bool = False) -> None:
        self._folder = folder
        self._attached = attached
        self._maskers = {stream: Masker(secrets) for stream in (STDOUT, STDERR)} if secrets else {}
        self._segment_size = size // SEGMENTS_KEPT
        self._starts: list[int] = []
        self._end = 0
        self._file: int | None = None

    def append(self, stream: int, data: bytes) -> None:
        self._write(stream, self._maskers[stream].feed(data) if self._maskers else data)

    def close(self) -> None:
        for stream, masker in self._maskers.items():
            self._write(stream, masker.finish())
        self._close_segment()

    def _write(self, stream: int, data: bytes) -> None:
        for first in range(0, len(data), MAX_FRAME):
            self._write_frame(stream, data[first : first + MAX_FRAME])

    def _write_frame(self, stream: int, data: bytes) -> None:
        """On a full disk the data is dropped: the task and its neighbours matter more."""
        frame = FRAME_HEADER.pack(FRAME_MARK, stream, len(data)) + data
        with contextlib.suppress(OSError):
            file = self._segment_for(len(frame))
            position = self._end - self._starts[-1]
            if os.pwrite(file, frame, position) == len(frame):
                self._end += len(frame)
            else:
                os.ftruncate(file, position)

    def _close_segment(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _segment_for(self, length: int) -> int:
        if self._file is not None and self._end - self._starts[-1] + length <= self._segment_size:
            return self._file
        self._close_segment()
        if len(self._starts) == SEGMENTS_KEPT:
            self._path(self._starts.pop(0)).unlink(missing_ok=True)
        self._file = os.open(self._path(self._end), os.O_WRONLY | os.O_CREAT, 0o600)
        self._starts.append(self._end)
        return self._file

    def _path(self, start: int) -> Path:
        return self._folder / f"{SEGMENT_PREFIX}{start}"
