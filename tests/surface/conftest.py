"""One real server for each module that asks for it."""

from tests.front_door.conftest import client, paceline, server

__all__ = ["client", "paceline", "server"]
