"""Turning rounds into hash-chained entries."""

import hashlib
from collections.abc import Sequence

from msgspec.structs import replace

from paceline.events.codec import records as codec
from paceline.events.decisions import Decision
from paceline.events.entries import FORMAT, HASH_SIZE, MAX_SLICE_BYTES, Entry, RoundBody
from paceline.events.inputs import Input
from paceline.events.journal import Position, fingerprint_of


def seal_entry(entry: Entry) -> bytes:
    """The entry's stored bytes, ending in their own hash whatever `entry.hash` was."""
    hashed = codec.encode(replace(entry, hash=bytes(HASH_SIZE)))[:-HASH_SIZE]
    return hashed + hashlib.sha256(hashed).digest()


class Chain:
    """Continues a journal from its last entry, in a new epoch. `new_cell_id` names the journal if it is empty."""

    def __init__(self, tip: Position, new_cell_id: str, engine: str) -> None:
        self._engine = engine
        self.tip = replace(tip, cell_id=tip.cell_id or new_cell_id, epoch=tip.epoch + 1)

    @property
    def next_seq(self) -> int:
        return self.tip.seq + 1

    def seal(self, time: int, inputs: Sequence[Input], decisions: Sequence[Decision]) -> list[bytes]:
        """The entries of the next round. Only the bus knows their offsets, so `tip.offset` stays as it is."""
        body = RoundBody(
            topics=[each.topic for each in inputs],
            partitions=[each.partition for each in inputs],
            offsets=[each.offset for each in inputs],
            principals=[each.principal for each in inputs],
            roles=[each.role for each in inputs],
            inputs=[codec.encode(each.event) for each in inputs],
            decisions=[codec.encode(decision) for decision in decisions],
        )
        data = codec.encode(body)
        samples = {fingerprint_of(event): event for event in (data, *body.inputs, *body.decisions)}
        tip, entries = self.tip, []
        for part, start in enumerate(range(0, len(data), MAX_SLICE_BYTES)):
            entry = Entry(
                cell_id=tip.cell_id,
                format=FORMAT,
                seq=tip.seq + 1,
                epoch=tip.epoch,
                time=time,
                engine=self._engine,
                part=part,
                last=start + MAX_SLICE_BYTES >= len(data),
                schemas={key: codec.schema_text(event) for key, event in samples.items() if key not in tip.schemas},
                body=data[start : start + MAX_SLICE_BYTES],
                previous_hash=tip.hash,
                hash=b"",
            )
            entries.append(seal_entry(entry))
            tip = tip.after_entry(replace(entry, hash=entries[-1][-HASH_SIZE:]), tip.offset)
        self.tip = tip.after_round(body)
        return entries
