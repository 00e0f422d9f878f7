"""With its faults off, the simulator's bus keeps the contract that Kafka and the embedded log keep."""

import inspect
from random import Random

import pytest

from paceline.events.bus.base import WriterLostError
from paceline.events.bus.topics import Topics
from tests.events.bus import test_contract
from tests.faults.broker import Broker
from tests.faults.bus import FaultyBus
from tests.faults.loop import Machine, Process
from tests.support.journals import values_of

CONTRACT = [
    test
    for name, test in vars(test_contract).items()
    if name.startswith("test_") and list(inspect.signature(test).parameters) == ["bus"]
]


@pytest.fixture
async def faulty_bus():
    return FaultyBus(Broker(Topics("cell", node_partitions=2), Random(0)), Process(Machine("test")))


@pytest.mark.parametrize("test", CONTRACT, ids=lambda test: test.__name__)
async def test_it_keeps_the_contract(faulty_bus, test):
    await test(faulty_bus)


def test_the_contract_was_found():
    assert len(CONTRACT) >= 9


@pytest.mark.parametrize(("mishap", "journal"), [("refused", [b"2"]), ("unanswered", [b"1", b"2"])])
async def test_a_commit_that_fails_may_or_may_not_be_in_the_journal(faulty_bus, mishap, journal):
    def spoil_the_commit(step):
        faulty_bus.broker.mishaps = {mishap: 1} if step == "before committing" else {}

    faulty_bus.process.traps.append(spoil_the_commit)
    async with await faulty_bus.candidate("a") as candidate:
        with pytest.raises(WriterLostError):
            await (await candidate.fence()).append([b"1"])
        faulty_bus.process.traps, faulty_bus.broker.mishaps = [], {}
        await (await candidate.fence()).append([b"2"])
        await candidate.fence()  # which waits for the marker of that commit
    assert await values_of(faulty_bus, faulty_bus.topics.journal) == journal
