"""A nomination holds nodes, not instances, so a successor is matched with its node only as it starts."""

import pytest

from paceline.processors.core.jobs.replacements import assign_places
from tests.support.bench import Bench


def service_on_two_nodes(port):
    bench = Bench([{"name": name, "resources": {"cpu": 1}} for name in "ab"])
    probed = {"ports": ["http"], "readiness_probe": {"tcp_socket": {"port": port}}}
    bench.submit(name="web", type="service", instances=3, resources={"cpu": 1}, **probed)
    assert {run.instance: run.node for run in bench.runs("web")} == {0: "a", 1: "b"}
    return bench.job("web")


@pytest.mark.parametrize(
    ("port", "instances", "nodes", "wanted"),
    [
        pytest.param("http", [1, 0], "ba", {1: "a", 0: "b"}, id="successors swap nodes"),
        pytest.param("http", [0], "a", {0: "a"}, id="a named port may share"),
        pytest.param(8080, [0], "a", {}, id="a fixed port never shares with the old run"),
        pytest.param(8080, [0], "b", {}, id="nor with another instance"),
        pytest.param(8080, [1, 0], "cc", {1: "c"}, id="nor with another successor"),
        pytest.param(8080, [2, 0], "ca", {0: "c", 2: "a"}, id="a waiting instance leaves it the free node"),
    ],
)
def test_who_takes_which_place(port, instances, nodes, wanted):
    assigned = assign_places(service_on_two_nodes(port), instances, list(nodes))
    assert {instance: nodes[place] for instance, place in assigned.items()} == wanted
