"""Input topics that expire, or are deleted and made again."""

import asyncio
import time
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from msgspec.structs import replace

from paceline.events.bus.base import Bus, BusError
from paceline.events.bus.embedded.bus import EmbeddedBus
from paceline.events.bus.kafka.bus import KafkaBus
from paceline.events.bus.kafka.settings import KafkaSettings
from tests.support.cluster import Cluster
from tests.support.journals import rounds_of
from tests.support.schedulers import answered, scheduler, submission
from tests.support.waiting import eventually


@asynccontextmanager
async def administering(broker: str):
    await (admin := AIOKafkaAdminClient(bootstrap_servers=broker)).start()
    try:
        yield admin
    finally:
        await admin.close()


async def create(broker: str, topic: str, **configs: str) -> None:
    async with administering(broker) as admin:

        async def created() -> bool:
            response = await admin.create_topics([NewTopic(topic, 1, 1, topic_configs=configs)])
            return not response.topic_errors[0][1]

        await eventually(created)


async def make_again(broker: str, topic: str) -> None:
    async with administering(broker) as admin:
        await admin.delete_topics([topic])
    await create(broker, topic)


async def send(bus: KafkaBus, topic: str, names: list[str], **options: str) -> None:
    async with (
        AIOKafkaProducer(bootstrap_servers=bus.settings.broker, **options) as producer,
        producer.transaction() if options else nullcontext(),
    ):
        await asyncio.gather(*[await producer.send(topic, submission(bus, name).value) for name in names])


async def expire(bus: Bus, topic: str) -> None:
    if isinstance(bus, EmbeddedBus):
        bus.trim(time.time_ns())
        return
    ends = await bus.ends(bus.topics.partitions(topic))
    async with administering(bus.settings.broker) as admin:
        await admin.delete_records({TopicPartition(*each): RecordsToDelete(end) for each, end in ends.items()})


async def gaps(bus: Bus) -> list[tuple[str, int | None]]:
    decisions = [each for whole in await rounds_of(bus) for each in whole.decisions]
    return [(each.topic, each.count) for each in decisions if type(each).__name__ == "InputsMissed"]


@pytest.mark.parametrize("leader_runs", [True, False])
async def test_topics_that_are_made_again_are_read_from_their_start(
    kafka_bus: KafkaBus, broker: str, tmp_path: Path, leader_runs: bool
) -> None:
    bus, names = kafka_bus, {}
    # Two grow past the old offset, and one does not.
    sizes = {bus.topics.requests: 40, f"{bus.topics.requests}.team": 40, bus.topics.api_requests: 10}
    await create(broker, f"{bus.topics.requests}.team")
    async with scheduler(bus, tmp_path) as leader:
        for number, topic in enumerate(sizes):
            await send(bus, topic, [f"old-{number}-{each}" for each in range(25)])
        await answered(bus, 75)
        if not leader_runs:
            leader.cancel()
            await asyncio.wait([leader])
        for number, (topic, size) in enumerate(sizes.items()):
            await make_again(broker, topic)
            await send(bus, topic, names.setdefault(number, [f"new-{number}-{each}" for each in range(size)]))
        async with nullcontext() if leader_runs else scheduler(bus, tmp_path):
            answers = await answered(bus, 165, timeout=40)
    for number, sent in names.items():
        assert [each.name for each in answers if each.name.startswith(f"new-{number}")] == sent
    async with scheduler(bus, tmp_path):
        await send(bus, bus.topics.requests, ["last"])
        assert [each.name for each in (await answered(bus, 166))[165:]] == ["last"]
    assert sorted(await gaps(bus)) == sorted((topic, None) for topic in sizes)


@pytest.mark.parametrize("more_follow", [True, False])
async def test_inputs_that_expired_unread_are_a_gap(bus: Bus, tmp_path: Path, more_follow: bool) -> None:
    async with scheduler(bus, tmp_path):
        await bus.publish(submission(bus, "read"))
        await answered(bus, 1)
    await bus.publish_many([submission(bus, f"unread-{number}") for number in range(3)])
    await expire(bus, bus.topics.requests)
    await bus.publish_many([submission(bus, "later")] * more_follow)
    async with scheduler(bus, tmp_path):
        await eventually(lambda: gaps(bus), timeout=15)
    async with scheduler(bus, tmp_path):
        await bus.publish(submission(bus, "last"))
        await answered(bus, 2 + more_follow)
    assert await gaps(bus) == [(bus.topics.requests, 3)]


async def test_the_markers_of_transactions_are_no_gap(kafka_bus: KafkaBus, tmp_path: Path) -> None:
    bus, topic = kafka_bus, kafka_bus.topics.requests

    async def is_past_the_last_marker() -> bool:
        return (await rounds_of(bus))[-1].position.consumed.get(topic) == 4

    async with scheduler(bus, tmp_path):
        for name in "a", "b":
            await send(bus, topic, [name], transactional_id=topic)
        await answered(bus, 2)
        await eventually(is_past_the_last_marker)
    await expire(bus, topic)
    async with scheduler(bus, tmp_path):
        await bus.publish(submission(bus, "c"))
        await answered(bus, 3)
    assert await gaps(bus) == []


async def test_status_counts_a_publishers_backlog_and_shows_its_gap(
    kafka_bus: KafkaBus, broker: str, cell: str, tmp_path: Path
) -> None:
    bus, topic = kafka_bus, f"{cell}.requests.team"
    await create(broker, topic)
    await bus.publish_many([replace(submission(bus, name), topic=topic) for name in "abc"])
    with Cluster(tmp_path, broker, cell) as cluster:
        cluster.serve("api", "api")
        assert cluster.until(lambda: cluster.get("status"), "the API answers")["backlog"] == 3
        await expire(bus, topic)
        async with scheduler(bus, tmp_path):
            await eventually(lambda: gaps(bus))
        assert f"3 records of {topic} expired unread" in cluster.attempt("status").stdout
        assert cluster.get("status")["backlog"] == 0


@pytest.mark.parametrize("role", ["tokens", "checkpoints"])
async def test_a_topic_that_must_be_kept_is_refused_if_it_would_expire(broker: str, cell: str, role: str) -> None:
    await create(broker, f"{cell}.{role}", **{"retention.ms": "604800000"})
    with pytest.raises(BusError, match=f"{cell}.{role} has retention.ms=604800000"):
        await KafkaBus.open(KafkaSettings(broker=broker), cell)
