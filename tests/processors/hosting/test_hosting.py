import asyncio
import importlib
from pathlib import Path

import psutil
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.coordinator.assignors.range import RangePartitionAssignor

from paceline.events.bus.base import Bus, BusError, Message, Record
from paceline.events.bus.kafka.bus import KafkaBus
from paceline.events.bus.topics import Partition
from paceline.processors.hosting.feed import Feed
from tests.support.scripted import host_for, running
from tests.support.waiting import eventually


class Collector:
    def __init__(self, bus: Bus, starts: dict[Partition, int], shared: bool = False) -> None:
        self.values: list[bytes] = []
        self.feed = Feed(bus, "collector", starts, self._collect, shared=shared)

    async def _collect(self, records: list[Record]) -> None:
        self.values += [record.value for record in records]


def test_the_kafka_driver_of_faust_imports_beside_this_aiokafka() -> None:
    assert importlib.import_module("faust.transport.drivers.aiokafka").Transport.default_port == 9092


async def test_a_handler_resumes_from_its_own_position_and_sees_each_record_once(bus: Bus, tmp_path: Path) -> None:
    topic = bus.topics.signals
    offsets = await bus.publish_many([Message(topic, value) for value in (b"done before", b"backlog")])
    collector = Collector(bus, {Partition(topic): offsets[1]})
    async with running(host_for(bus, tmp_path)(collector.feed)):
        await eventually(lambda: collector.values)
        await bus.publish_many([Message(topic, value) for value in (b"live", b"last")])
        await eventually(lambda: b"last" in collector.values)
    assert collector.values == [b"backlog", b"live", b"last"]


async def test_faust_never_passes_on_an_aborted_record(kafka_bus: KafkaBus, tmp_path: Path) -> None:
    topic = kafka_bus.topics.journal
    collector = Collector(kafka_bus, {Partition(topic): 0})
    listening_before = _listening_ports()

    async def transact(value: bytes, commit: bool) -> None:
        await producer.begin_transaction()
        await producer.send_and_wait(topic, value, partition=0)
        await (producer.commit_transaction() if commit else producer.abort_transaction())

    async with (
        AIOKafkaProducer(**kafka_bus.settings.producer(), transactional_id=topic) as producer,
        running(host_for(kafka_bus, tmp_path)(collector.feed)),
    ):
        # The first may come through the plain reader. Only Faust can bring what is written after it has arrived.
        for value in (b"first", b"second"):
            await transact(value, commit=True)
            await eventually(lambda value=value: value in collector.values)
        await transact(b"aborted", commit=False)
        await transact(b"third", commit=True)
        await eventually(lambda: b"third" in collector.values)
        await transact(b"aborted last", commit=False)
        await collector.feed.catch_up()
        assert _listening_ports() == listening_before
    assert collector.values == [b"first", b"second", b"third"]


async def test_a_slow_handler_gets_all_of_a_flood_in_order(
    kafka_bus: KafkaBus, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    async def handle_slowly(records: list[Record]) -> None:
        for record in records:
            got[record.partition].append(record.value)
        await asyncio.sleep(0.005)

    monkeypatch.setattr("paceline.processors.hosting.faust_host.BATCH", 10)  # so that every buffer on the way overflows
    partitions, flood = kafka_bus.topics.partitions(kafka_bus.topics.heartbeats), [b"%d" % n for n in range(1000)]
    got = {each.number: [] for each in partitions}
    await kafka_bus.publish_many(
        [Message(topic, value, None, number) for value in flood for topic, number in partitions]
    )
    feed = Feed(kafka_bus, "slow", dict.fromkeys(partitions, 0), handle_slowly, shared=True)
    async with running(host_for(kafka_bus, tmp_path)(feed)):
        await eventually(lambda: all(flood[-1] in values for values in got.values()))
    assert list(got.values()) == [flood] * len(partitions)


def _listening_ports() -> set[int]:
    return {each.laddr.port for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN}


async def test_catching_up_needs_no_host(bus: Bus) -> None:
    collector = Collector(bus, {Partition(bus.topics.signals): 0})
    await bus.publish(Message(bus.topics.signals, b"acknowledged"))
    await collector.feed.catch_up()
    assert collector.values == [b"acknowledged"]


async def test_a_handler_that_raises_ends_its_host(bus: Bus, tmp_path: Path) -> None:
    async def refuse(records: list[Record]) -> None:
        raise ValueError(records[0].value)

    topic = bus.topics.heartbeats
    feed = Feed(bus, "refuser", dict.fromkeys(bus.topics.partitions(topic), 0), refuse, shared=True)
    await bus.publish(Message(topic, b"poison"))
    with pytest.raises((ValueError, ExceptionGroup)) as raised:
        await asyncio.wait_for(host_for(bus, tmp_path)(feed), 60)
    assert "poison" in repr(raised.value)
    assert feed.offsets[Partition(topic)] == 0


async def test_replicas_divide_a_shared_topic_and_take_over_from_one_another(kafka_bus: Bus, tmp_path: Path) -> None:
    partitions = kafka_bus.topics.partitions(kafka_bus.topics.heartbeats)
    stays, leaves = (Collector(kafka_bus, dict.fromkeys(partitions, 0), shared=True) for _ in range(2))
    host = host_for(kafka_bus, tmp_path)

    async def send_to_each(value: bytes) -> None:
        await kafka_bus.publish_many([Message(each.topic, value, partition=each.number) for each in partitions])

    async with running(host(stays.feed)):
        async with running(host(leaves.feed)):
            await eventually(lambda: len(stays.feed.offsets) == len(leaves.feed.offsets) == 1)
            await send_to_each(b"divided")
            await eventually(lambda: stays.values and leaves.values)
        await eventually(lambda: len(stays.feed.offsets) == 2)
        await send_to_each(b"alone")
        await eventually(lambda: len(stays.values) >= 3)
    assert (stays.values, leaves.values) == ([b"divided", b"alone", b"alone"], [b"divided"])


async def test_a_group_that_refuses_the_worker_is_an_error_and_not_a_silence(
    kafka_bus: KafkaBus, tmp_path: Path
) -> None:
    topics = kafka_bus.topics
    collector = Collector(kafka_bus, dict.fromkeys(topics.partitions(topics.heartbeats), 0), shared=True)
    stranger = AIOKafkaConsumer(
        topics.heartbeats,
        **kafka_bus.settings.consumer(),
        group_id=f"{topics.cell}.collector",
        partition_assignment_strategy=[RangePartitionAssignor],
    )
    async with stranger:
        with pytest.RaisesGroup(pytest.RaisesExc(BusError, match="collector processor cannot read.*InconsistentGroup")):
            await asyncio.wait_for(host_for(kafka_bus, tmp_path)(collector.feed), 60)
