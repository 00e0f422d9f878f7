"""One real server for each module."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from paceline import Client
from tests.support.cluster import PATIENCE
from tests.support.command import Command


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Command]:
    command = Command(tmp_path_factory.mktemp("up") / "data")
    with command.up():
        yield command


@pytest.fixture
def client(server: Command) -> Iterator[Client]:
    """Leaves no live job behind for the next test."""
    with Client(data=server.data) as client:
        yield client
        live = [job.uid for job in client.jobs(states=("pending", "running")) if job.uid]
        client.send({"cancel": uid} for uid in live)
        for uid in live:
            client.wait(uid, PATIENCE)


@pytest.fixture
def paceline(server: Command, client: Client) -> Command:
    return server


@pytest.fixture
def alone(tmp_path: Path) -> Command:
    """The command, with no server running."""
    return Command(tmp_path / "data")
