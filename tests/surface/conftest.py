"""One real server for each module that asks for it."""

from tests.support.served import client, paceline, server

__all__ = ["client", "paceline", "server"]
