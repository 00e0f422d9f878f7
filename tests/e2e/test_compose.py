"""The compose file, and its role commands as real processes."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import yaml

from paceline.server.config import ROLES
from tests.support.cluster import Cluster, Server, gated_command, lines_of
from tests.support.missing import fail_in_ci_else_skip

COMPOSE_FILE = Path(__file__).parents[2] / "compose" / "compose.yaml"
SERVICES: dict[str, Any] = yaml.safe_load(COMPOSE_FILE.read_text())["services"]
ROLE_SERVICES = {name: service for name, service in SERVICES.items() if "build" in service}

# A later flag replaces an earlier one. These stand in for the network that each container has to itself.
ON_THIS_MACHINE = ("--host", "127.0.0.1", "--port", "0", "--metrics-port", "0", "--address", "127.0.0.1")
QUICK = ("--set", "heartbeat_interval=0.2", "--set", "node_timeout=3")


def compose_command() -> list[str]:
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            return command
    return fail_in_ci_else_skip("Docker Compose is not installed")


def test_compose_accepts_the_file_and_demands_both_tokens() -> None:
    config = [*compose_command(), "-f", str(COMPOSE_FILE), "config", "--format", "json"]
    tokens = {"PACELINE_TOKEN": "admin", "PACELINE_LOG_TOKEN": "logs"}
    for name in tokens:
        without = subprocess.run(config, env=os.environ | tokens | {name: ""}, capture_output=True, text=True)
        assert (without.returncode != 0, f"set {name} to" in without.stderr) == (True, True)

    resolved = subprocess.run(config, env=os.environ | tokens, capture_output=True, check=True)
    for name in ROLE_SERVICES:
        build = json.loads(resolved.stdout)["services"][name]["build"]
        assert (Path(build["context"]) / build["dockerfile"]).is_file()


def test_every_role_is_covered_and_ports_are_published_on_loopback_only() -> None:
    assert {word for service in ROLE_SERVICES.values() for word in service["command"]} >= set(ROLES)
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)


def test_only_the_api_gets_the_admin_token() -> None:
    assert [name for name, service in SERVICES.items() if "${PACELINE_TOKEN" in str(service)] == ["api"]


def start_services(cluster: Cluster) -> dict[str, Server]:
    values = {"PACELINE_BROKER": str(cluster.broker), "PACELINE_TOKEN": cluster.token, "PACELINE_LOG_TOKEN": "logs"}
    return {
        name: cluster.start(
            name,
            *service["command"],
            *ON_THIS_MACHINE,
            *(QUICK if name == "api" else ()),
            env={variable: values[variable] for variable in service["environment"]},
        )
        for name, service in ROLE_SERVICES.items()
    }


def test_the_roles_run_apart_and_outlive_a_leader_and_a_node(kafka_cluster: Cluster, tmp_path: Path) -> None:
    cluster, starts, gate = kafka_cluster, tmp_path / "starts", tmp_path / "gate"
    servers = start_services(cluster)
    cluster.until(lambda: cluster.states("nodes") == {"agent-1": "ready", "agent-2": "ready"}, "both nodes are up")
    said = cluster.run("run", "--cpu", "0.1", "--", "echo", "from a node")
    assert said == "from a node\n"

    cluster.apply({"name": "work", "command": gated_command(starts, gate)})
    first_node = cluster.until(lambda: lines_of(starts), "the task has started")[0].split()[-1]
    (other_node,) = {"agent-1", "agent-2"} - {first_node}
    first_leader = cluster.get("status")["leader"]
    (leading,) = (server for server in servers.values() if first_leader.endswith(f":{server.process.pid}"))
    leading.end()
    cluster.power_off(servers[first_node])

    cluster.until(lambda: len(lines_of(starts)) == 2, "the task has moved")
    gate.touch()
    cluster.run("wait", "work")
    assert lines_of(starts) == [f"work 0 1 {first_node}", f"work 0 2 {other_node}"]
    assert [run["outcome"] for run in cluster.get("jobs/work/runs")] == ["lost", "succeeded"]
    assert cluster.states("nodes") == {first_node: "lost", other_node: "ready"}
    assert cluster.get("status")["leader"] != first_leader

    servers[first_node].start()
    cluster.until(lambda: cluster.states("nodes")[first_node] == "ready", "the node is back")
    assert cluster.json("replay") == cluster.listings()
