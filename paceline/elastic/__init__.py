"""Lets a PyTorch loop carry on while workers come and go. It needs only PyTorch and the standard library."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paceline.elastic.step import Step
    from paceline.elastic.worker import Worker

__all__ = ["Step", "Worker"]


def __getattr__(name: str) -> object:
    """PyTorch loads only once it is needed."""
    if name not in __all__:
        raise AttributeError(f"module 'paceline.elastic' has no attribute {name!r}")
    try:
        from paceline.elastic import step, worker
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ModuleNotFoundError(
            "paceline.elastic needs PyTorch. Install it, or Paceline's `torch` extra.", name="torch"
        ) from error
    return worker.Worker if name == "Worker" else step.Step
