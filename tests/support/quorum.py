"""Three Kafka brokers on loopback, each also a controller, with Kafka's own timeouts and replication."""

import os
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from aiokafka.admin import AIOKafkaAdminClient

from tests.support.kafka import LocalBroker, free_port

BROKERS = 3


class Member(LocalBroker):
    def __init__(self, folder: Path, number: int, controllers: list[int]) -> None:
        self.number, port = number, free_port()
        listeners = {"CLIENT": port, "BROKER": free_port(), "CONTROLLER": controllers[number]}
        properties = {
            "node.id": str(number),
            "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{each}" for n, each in enumerate(controllers)),
            "listeners": ",".join(f"{name}://127.0.0.1:{each}" for name, each in listeners.items()),
            "broker.session.timeout.ms": "9000",
            "broker.heartbeat.interval.ms": "2000",
            "offsets.topic.replication.factor": "3",
            "offsets.topic.num.partitions": "3",
            "transaction.state.log.replication.factor": "3",
            "transaction.state.log.min.isr": "2",
            "transaction.state.log.num.partitions": "3",
            "log.cleaner.dedupe.buffer.size": str(8 << 20),
        }
        super().__init__(folder, port, properties)

    def _java(self, *arguments: str) -> list[str]:
        """A start costs less cpu without the optimising compiler."""
        java, *rest = super()._java(*arguments)
        return [java, "-XX:TieredStopAtLevel=1", *rest]

    def start(self, patience: float = 900) -> int:
        return super().start(patience)

    def send_signal(self, number: signal.Signals) -> None:
        assert self._process is not None
        os.kill(self._process.pid, number)


class Quorum:
    def __init__(self, folder: Path) -> None:
        controllers = [free_port() for _ in range(BROKERS)]
        self.members = [Member(folder / f"broker-{number}", number, controllers) for number in range(BROKERS)]
        self.address = ",".join(member.address for member in self.members)

    def start(self) -> None:
        """Together, since none answers until a majority runs."""
        with ThreadPoolExecutor(BROKERS) as threads:
            list(threads.map(Member.start, self.members))

    def kill(self) -> None:
        for member in self.members:
            member.kill()


@contextmanager
def running_quorum(folder: Path) -> Iterator[Quorum]:
    quorum = Quorum(folder)
    try:
        quorum.start()
        yield quorum
    finally:
        quorum.kill()


async def partitions_on(broker: str) -> dict[tuple[str, int], dict]:
    """Each partition's `leader`, `replicas` and `isr`, as Kafka tells them."""
    admin = AIOKafkaAdminClient(bootstrap_servers=broker.split(","), request_timeout_ms=10_000)
    try:
        await admin.start()
        topics = await admin.describe_topics()
    finally:
        await admin.close()
    return {(topic["topic"], each["partition"]): each for topic in topics for each in topic["partitions"]}
