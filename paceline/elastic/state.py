"""The model and its training state, which pass from worker to worker, and through checkpoints."""

import io
import os
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, Protocol

import torch

from paceline.elastic.sampler import Sampler
from paceline.elastic.status import NO_STATE
from paceline.events.errors import InputError, PacelineError
from paceline.events.files import replacing

_CHECKPOINT = re.compile(r"\.?step-(\d+)\.pt(\.\w+\.part)?")


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> object: ...


class TrainingState:
    def __init__(self, parts: Mapping[str, Stateful], sampler: Sampler) -> None:
        for name, part in parts.items():
            if not (hasattr(part, "state_dict") and hasattr(part, "load_state_dict")):
                raise InputError(
                    f"state[{name!r}], of type {type(part).__name__}, lacks state_dict or load_state_dict."
                )
            if isinstance(part, torch.nn.parallel.DistributedDataParallel):
                raise InputError(f"state[{name!r}] is tied to one group. Pass the module without its DDP wrapper.")
        self.steps = NO_STATE  # how many are done
        self._parts = dict(parts)
        self._modules = torch.nn.ModuleList(part for part in parts.values() if isinstance(part, torch.nn.Module))
        self._shape = {
            "samples": sampler.samples,
            "batch_size": sampler.batch_size,
            "seed": sampler.seed,
            "state": sorted(parts),
        }
        if not self.parameters():
            raise InputError("`state` holds no torch.nn.Module with parameters to train.")

    def parameters(self) -> list[torch.Tensor]:
        return [parameter for parameter in self._modules.parameters() if parameter.requires_grad]

    def write(self, file: IO[bytes]) -> None:
        parts = {name: part.state_dict() for name, part in self._parts.items()}
        torch.save({"steps": self.steps, "shape": self._shape, "state": parts}, file)

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        self.write(buffer)
        return buffer.getvalue()

    def read(self, file: IO[bytes], origin: str) -> None:
        """Only tensors and plain values are read, so neither a peer nor a file can make it run code."""
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
            for key, ours in self._shape.items():
                if saved["shape"][key] != ours:
                    raise InputError(f"{origin} was made with {key} {saved['shape'][key]}, but this worker has {ours}.")
            for name, part in self._parts.items():
                part.load_state_dict(saved["state"][name])
            self.steps = saved["steps"]
        except (RuntimeError, ValueError, LookupError, TypeError, EOFError, pickle.UnpicklingError) as error:
            raise PacelineError(f"{origin} cannot be loaded: {error}") from error


class Checkpoints:
    """Files are named by step, so a slow writer cannot put an old state in the place of a newer one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the checkpoint folder {folder}: {error.strerror}.") from error
        if not os.access(folder, os.W_OK):
            raise InputError(f"The checkpoint folder {folder} is not writable.")

    def latest(self) -> int:
        return max((steps for _, steps, whole in self._files() if whole), default=NO_STATE)

    def load(self, state: TrainingState) -> None:
        """The latest, if it is ahead of the state."""
        while (steps := self.latest()) > state.steps:
            path = self._path(steps)
            try:
                with path.open("rb") as file:
                    state.read(file, f"The checkpoint {path}")
                return
            except OSError as error:
                if self.latest() == steps:  # else a newer one has just replaced it
                    raise PacelineError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error

    def save(self, state: TrainingState) -> None:
        if state.steps <= self.latest():
            return
        path = self._path(state.steps)
        try:
            with replacing(path) as file:
                state.write(file)
        except (OSError, RuntimeError) as error:
            if self.latest() < state.steps:  # else the writer of a newer one has cleared our draft away
                raise PacelineError(f"Cannot write the checkpoint {path}: {error}.") from error
        for old, steps, _ in self._files():
            if steps < state.steps:
                old.unlink(missing_ok=True)

    def _path(self, steps: int) -> Path:
        return self._folder / f"step-{steps}.pt"

    def _files(self) -> list[tuple[Path, int, bool]]:
        matches = ((path, _CHECKPOINT.fullmatch(path.name)) for path in self._folder.glob("*step-*"))
        return [(path, int(match[1]), not match[2]) for path, match in matches if match]
