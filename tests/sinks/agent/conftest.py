from collections.abc import AsyncIterator
from pathlib import Path

import pytest

from paceline.events.bus.base import Bus
from tests.support.node import Node


@pytest.fixture
async def idle_node(embedded_bus: Bus, tmp_path: Path) -> AsyncIterator[Node]:
    """A node whose agent has not started yet."""
    async with Node(embedded_bus, tmp_path).cleaned_up() as node:
        yield node


@pytest.fixture
async def node(idle_node: Node) -> Node:
    await idle_node.start_agent()
    return idle_node
