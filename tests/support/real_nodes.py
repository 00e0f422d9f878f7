"""A cell on Kafka whose nodes are real agents, each a process of its own."""

import secrets
import signal
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from paceline import Client, RunView
from tests.support.cluster import Cluster, Server

SETTINGS = ("--set", "heartbeat_interval=0.3", "--set", "node_timeout=60")


class RealCell(NamedTuple):
    cluster: Cluster
    client: Client
    agents: dict[str, Server]

    def new_client(self) -> Client:
        return Client(self.cluster.servers[0].url, self.cluster.token)

    def add_agents(self, names: Sequence[str], *flags: str) -> None:
        self.agents.update(_join(self.cluster, names, flags))

    def submit(self, name: str, **manifest: Any) -> None:
        self.client.apply({"kind": "Job", "name": name, "resources": {"cpu": 0.1}, **manifest})

    def live_runs(self, job: str) -> list[RunView]:
        return [run for run in self.client.runs(job) if run.state != "ended"]

    def cancel_all(self) -> None:
        for job in self.client.jobs(states=("pending", "running")):
            self.client.cancel(job.name)
        self.cluster.until(lambda: not self.client.jobs(states=("pending", "running")), "all jobs end")

    def restart_agent(self, name: str) -> None:
        """With SIGKILL. Returns once the new agent has adopted its tasks."""
        agent = self.agents[name]
        starts = agent.log.count("agent ready")
        assert agent.end() == -signal.SIGKILL, agent.log
        agent.start()
        self.cluster.until(lambda: agent.log.count("agent ready") > starts, "the agent is back")


@contextmanager
def real_cell(broker: str, agents: Sequence[str]) -> Iterator[RealCell]:
    with tempfile.TemporaryDirectory() as root, Cluster(Path(root), broker, f"test-{secrets.token_hex(6)}") as cluster:
        control = cluster.serve("control", "scheduler", "dispatcher", "liveness", "api", *SETTINGS)
        started = _join(cluster, agents, ())
        with Client(control.url, cluster.token) as client:
            yield RealCell(cluster, client, started)


def _join(cluster: Cluster, names: Sequence[str], flags: Sequence[str]) -> dict[str, Server]:
    agents = {name: cluster.serve(name, "agent", *flags) for name in names}
    cluster.until(lambda: cluster.states("nodes").keys() >= set(names), "the agents join")
    return agents
