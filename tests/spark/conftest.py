import pytest

from paceline import Client
from tests.support.cluster import Cluster


@pytest.fixture(scope="package")
def _served(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("spark"), None, "spark") as cluster:
        cluster.up("--set", "preempt_after=0.5s")
        with Client(data=cluster.front.data) as client:
            client.apply({"kind": "Pool", "name": "/etl/daily"})
            client.apply({"kind": "Pool", "name": "/urgent", "reservation": {"cpu": 2}})
            client.apply({"kind": "Pool", "name": "/narrow", "limit": {"cpu": 1}})
            yield cluster, client


@pytest.fixture
def cluster(_served):
    """One node of four cores."""
    cluster, client = _served
    yield cluster
    client.send({"cancel": job.name} for job in client.jobs(states=("pending", "running")))
    cluster.until(lambda: not client.jobs(states=("pending", "running")), "all jobs end")


@pytest.fixture
def client(_served, cluster):
    return _served[1]
