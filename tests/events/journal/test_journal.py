"""The journal's format and its checks."""

import asyncio
import hashlib
import json
from contextlib import aclosing
from random import Random

import pytest
from msgspec.structs import replace

from paceline.events.bus.base import MAX_RECORD_BYTES, Bus
from paceline.events.codec import records as codec
from paceline.events.codec.framing import header_of
from paceline.events.decisions import Answered, NodesLost, PoolDeleted
from paceline.events.inputs import CancelJob, EpochStarted, Input, NodesSilent
from paceline.events.journal import JournalError, NewerJournalError, Position
from paceline.events.journal.reader import RoundAssembler, follow, holds, verify
from paceline.events.journal.writer import Chain
from tests.support.journals import read_entries, resealed, rounds_of, seal, store_entries, with_body

INPUTS = [
    Input(NodesSilent(nodes=["n1"]), "topic:c.signals", "c.signals", 0, 4),
    Input(CancelJob(id="r1", job="etl"), "ads", "c.api-requests", 0, 17),
]
ANSWER = Answered(request="r1", principal="ads", action="cancel", kind="job", state="rejected")
HUGE = NodesLost(nodes=[Random(n).randbytes(200).hex() for n in range(6000)])


def new_chain(cell_id: str = "cell-a") -> Chain:
    return Chain(Position(), cell_id, engine="test")


def small_journal(cell_id: str = "cell-a") -> list[bytes]:
    chain = new_chain(cell_id)
    entries = seal(chain, inputs=[Input(EpochStarted(leader="s1"))])
    for name in ("n1", "n2", "n3"):
        entries += seal(chain, NodesLost(nodes=[name]), ANSWER, inputs=INPUTS)
    return entries


def fault_in(entries: list[bytes]) -> JournalError:
    with pytest.raises(JournalError) as caught:
        read_entries(entries)
    assert str(caught.value).startswith(f"Journal entry {caught.value.seq} ")
    return caught.value


def test_a_round_comes_back_whole() -> None:
    last = read_entries(small_journal())[-1]
    assert (last.seq, last.epoch, last.time) == (4, 1, 4)
    assert last.inputs == INPUTS
    assert last.decisions == [NodesLost(nodes=["n3"]), ANSWER]
    assert [(origin.offset, origin.principal, answer) for origin, answer in last.answers()] == [(17, "ads", ANSWER)]
    assert (last.position.leader, last.position.consumed) == ("s1", {"c.signals": 5, "c.api-requests": 18})


def test_a_large_round_is_sliced_and_known_by_its_first_entry() -> None:
    chain = new_chain()
    entries = seal(chain) + seal(chain, HUGE) + seal(chain)
    assert len(entries) == 5
    assert max(map(len, entries)) < MAX_RECORD_BYTES
    rounds = read_entries(entries)
    assert [(whole.seq, whole.position.seq) for whole in rounds] == [(1, 1), (2, 4), (5, 5)]
    assert rounds[1].decisions == [HUGE]
    assert replace(rounds[-1].position, offset=0) == chain.tip


def test_a_new_epoch_voids_an_unfinished_round() -> None:
    chain, assembler = new_chain(), RoundAssembler()
    entries = seal(chain) + seal(chain, HUGE, inputs=INPUTS)[:-1]
    for offset, entry in enumerate(entries):
        assembler.feed(offset, entry)
    rounds = read_entries(entries + seal(Chain(assembler.tip, "unused", engine="test"), PoolDeleted(pool="/a")))
    assert [(whole.seq, whole.epoch, whole.decisions) for whole in rounds] == [
        (1, 1, []),
        (4, 2, [PoolDeleted(pool="/a")]),
    ]
    assert rounds[-1].position.consumed == {}


def test_a_change_to_any_byte_names_its_entry() -> None:
    entries = small_journal()
    for index in range(len(entries[2])):
        changed = bytearray(entries[2])
        changed[index] ^= 0x10
        error = fault_in([*entries[:2], bytes(changed), entries[3]])
        assert (error.seq, "is damaged" in str(error)) == (3, True)


@pytest.mark.parametrize(
    ("order", "seq", "problem"),
    [([0, 1, 3], 3, "is missing"), ([1, 2], 1, "is missing"), ([0, 1, 1], 3, "a second entry 2")],
)
def test_a_cut_or_repeated_entry_is_named(order: list[int], seq: int, problem: str) -> None:
    entries = small_journal()
    error = fault_in([entries[index] for index in order])
    assert (error.seq, problem in str(error)) == (seq, True)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"engine": "forged"}, "was rewritten"),
        ({"cell_id": "cell-b"}, "belongs to the journal cell-b"),
        ({"time": 1}, "earlier epoch or time"),
        ({"part": 1}, "where part 0 is due"),
        ({"body": b"junk"}, "not an Avro single-object record"),
        ({"body": codec.encode(ANSWER)}, "no round of its format"),
        ({"format": 1}, "no round of its format"),
    ],
)
def test_an_entry_with_a_recomputed_hash_is_still_caught(changes: dict[str, object], problem: str) -> None:
    entries = small_journal()
    entries[2] = resealed(entries[2], **changes)
    error = fault_in(entries)
    assert (error.seq, problem in str(error)) == (3, True)


def test_a_reader_stops_at_what_a_later_version_wrote() -> None:
    first, second, *_ = small_journal()
    unknown = codec.MARKER + b"8 bytes!"
    envelope = unknown + second[codec.HEADER_SIZE : -32]
    for newer, what in [
        (resealed(second, format=3), "the format 3"),
        (with_body(second, decisions=[unknown]), "an event"),
        (with_body(second, inputs=[unknown, unknown]), "an event"),
        (envelope + hashlib.sha256(envelope).digest(), "an envelope"),
    ]:
        error = fault_in([first, newer])
        assert isinstance(error, NewerJournalError)
        assert f"entry 2 has {what}" in str(error)


def test_each_schema_is_recorded_once_and_each_hash_is_as_the_manual_says() -> None:
    chain = new_chain()
    entries = seal(chain, ANSWER, inputs=INPUTS) + seal(chain, HUGE, ANSWER, inputs=INPUTS) + seal(chain, HUGE)
    known, previous_hash = [], bytes(32)
    for stored, entry in zip(entries, map(codec.decode, entries), strict=True):
        assert (entry.previous_hash, entry.hash) == (previous_hash, hashlib.sha256(stored[:-32]).digest())
        previous_hash = hashlib.sha256(stored[: stored.rindex(b"\x40" + previous_hash) + 33]).digest()
        known += entry.schemas
        for key, text in entry.schemas.items():
            assert header_of(json.loads(text)) == codec.MARKER + bytes.fromhex(key)
    assert len(known) == len(set(known)) == 7


def test_a_record_delivered_twice_is_folded_once() -> None:
    entries, assembler = small_journal(), RoundAssembler()
    fed = [assembler.feed(offset, entries[offset]) for offset in (0, 1, 0, 1, 2)]
    assert [whole and whole.seq for whole in fed] == [1, 2, None, None, 3]


async def test_verify_counts_a_sound_journal(bus: Bus) -> None:
    assert (await verify(bus)).entries == 0
    entries, progress = small_journal(), []
    await store_entries(bus, entries)
    found = await verify(bus, lambda done, total: progress.append((done, total)))
    assert (found.entries, found.rounds, found.epochs, found.inputs, found.decisions) == (4, 4, 1, 7, 6)
    assert (found.cell_id, found.hash) == ("cell-a", codec.entry_hash(entries[-1]).hex())
    assert progress[-1] == (4, 4)


async def test_verify_names_an_entry_cut_from_the_middle(bus: Bus) -> None:
    entries = small_journal()
    await store_entries(bus, entries[:2] + entries[3:])
    with pytest.raises(JournalError, match="entry 3 is missing"):
        await verify(bus)


async def test_a_follower_resumes_from_a_stored_position(bus: Bus) -> None:
    entries = small_journal()
    await store_entries(bus, entries[:3])
    position = (await rounds_of(bus))[1].position
    async with aclosing(follow(bus, position)) as journal:
        assert [whole.seq for whole in await anext(journal)] == [3]
        later = asyncio.ensure_future(anext(journal))
        await store_entries(bus, entries[3:])
        assert [whole.seq for whole in await later] == [4]


async def test_a_position_is_held_only_by_its_own_journal(bus: Bus) -> None:
    ours, theirs = read_entries(small_journal()), read_entries(small_journal("cell-b"))
    assert not await holds(bus, ours[0].position)
    await store_entries(bus, small_journal()[:3])
    assert [await holds(bus, whole.position) for whole in (*ours, theirs[1])] == [True, True, True, False, False]
