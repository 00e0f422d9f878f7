from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.small_disk import disk

__all__ = ["disk"]


@pytest.fixture
def cluster(tmp_path: Path, broker_or_none: str | None, cell: str) -> Iterator[Cluster]:
    """Runs a test on each bus."""
    with Cluster(tmp_path, broker_or_none, cell) as empty:
        yield empty


@pytest.fixture
def kafka_cluster(tmp_path: Path, broker: str, cell: str) -> Iterator[Cluster]:
    with Cluster(tmp_path, broker, cell) as empty:
        yield empty
