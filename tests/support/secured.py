"""One real server over TLS, for all tests of the HTTP side."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pytest

from paceline import Client
from tests.support.certificates import Authority
from tests.support.cluster import NODE_FLAGS, PATIENCE, Cluster, Server


class Secured(NamedTuple):
    cluster: Cluster
    server: Server
    authority: Authority
    admin: Client

    def client(self, token: str, **options: Any) -> Client:
        return Client(self.server.url, token, ca=self.authority.cert, **options)


@pytest.fixture(scope="session")
def secured(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Secured]:
    root = tmp_path_factory.mktemp("secured")
    authority = Authority(root)
    cert, key = authority.issue("api")
    with Cluster(root, None, "paceline") as cluster:
        server = cluster.start("up", "up", "--port", "0", *NODE_FLAGS, "--tls-cert", str(cert), "--tls-key", str(key))
        cluster.run("status", "--wait", str(PATIENCE - 5))
        with Client(data=server.data) as admin:
            yield Secured(cluster, server, authority, admin)


@pytest.fixture
def login(secured: Secured) -> Iterator[Callable[..., Client]]:
    """Makes a token, and a client that holds it and never retries."""
    made: dict[str, Client] = {}

    def make(name: str, **options: Any) -> Client:
        made[name] = secured.client(secured.admin.create_token(name, **options).token, retry_for=0)
        return made[name]

    yield make
    for name, client in made.items():
        client.close()
        secured.admin.revoke_token(name)
