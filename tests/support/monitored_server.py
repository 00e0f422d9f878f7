"""One real server for each module. Each test names its own jobs, and leaves none live."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from paceline import Client
from tests.support.cluster import PATIENCE, Cluster
from tests.support.monitored import MARKUP


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with Cluster(tmp_path_factory.mktemp("monitored"), None, "watched") as started:
        node = ("--gpu", "4", "--label", "gpu-model=A100", "--label", f"note={MARKUP}")
        started.up(*node, "--metrics-port", "0", "--set", "preempt_after=0")
        yield started


@pytest.fixture
def data(cluster: Cluster) -> Path:
    assert cluster.front
    return cluster.front.data


@pytest.fixture
def client(data: Path) -> Iterator[Client]:
    with Client(data=data) as client:
        yield client
        live = [job.uid for job in client.jobs(states=("pending", "running")) if job.uid]
        client.send({"cancel": uid} for uid in live)
        for uid in live:
            client.wait(uid, PATIENCE)
