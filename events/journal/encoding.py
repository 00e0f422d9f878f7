"""A round, to the tables and texts of format 2."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from paceline.events.codec import records as codec
from paceline.events.decisions import Answered, Decision, JobAccepted
from paceline.events.entries import Origin, RoundTables
from paceline.events.inputs import Input, SubmitJob
from paceline.events.journal.layout import EventTable, table_for
from paceline.events.journal.texts import Text, is_text_of, seal_texts, text_of_spec
from paceline.events.specs import JobSpec


class EncodedRound(NamedTuple):
    body: bytes
    texts: bytes
    tables: list[EventTable]  # those that it uses


def encode_round(origins: Sequence[Origin], inputs: Sequence[Input], decisions: Sequence[Decision]) -> EncodedRound:
    encoder = _Encoder()
    input_order, input_tables = encoder.encode([each.event for each in inputs])
    decision_order, decision_tables = encoder.encode(decisions)
    lines, digests = seal_texts(encoder.texts)
    body = RoundTables(
        origins=encoder.table(Origin).encode(origins),
        input_order=input_order,
        inputs=input_tables,
        spec_count=len(encoder.specs),
        specs=encoder.table(JobSpec).encode(encoder.specs, encoder.spec_texts) if encoder.specs else b"",
        decision_order=decision_order,
        decisions=decision_tables,
        digests=digests,
    )
    return EncodedRound(codec.encode(body), lines, encoder.tables)


class _Encoder:
    """Inputs come first, so that an answer shares its request's text, and an accepted job its request's spec."""

    def __init__(self) -> None:
        self.tables: list[EventTable] = []
        self.texts: list[Text] = []
        self.specs: list[JobSpec] = []
        self.spec_texts: list[int] = []
        self._text_of_digest: dict[tuple[str, str], int] = {}  # by a request's id and digest
        self._row_of_spec: dict[int, int] = {}  # by identity
        self._text_of_id: dict[str, int] = {}

    def table(self, kind: type) -> EventTable:
        self.tables.append(table := table_for(kind))
        return table

    def encode(self, events: Sequence[Any]) -> tuple[bytes, list[bytes]]:
        by_type: defaultdict[type, list[Any]] = defaultdict(list)
        for event in events:
            by_type[type(event)].append(event)
        numbers = {kind: number for number, kind in enumerate(by_type)}
        order = bytes(map(numbers.__getitem__, map(type, events)))
        return order, [self._encode_table(self.table(kind), rows) for kind, rows in by_type.items()]

    def _encode_table(self, table: EventTable, rows: list[Any]) -> bytes:
        if table.kind is SubmitJob:
            return table.encode(rows, *self._submissions(rows))
        links = [self._texts(table, rows)] if table.has_text else []
        if table.has_spec:
            known = map(self._row_of_spec.get, [id(each.spec) for each in rows])
            links.append([self._new_spec(each) if row is None else row for each, row in zip(rows, known, strict=True)])
        return table.encode(rows, *links)

    def _submissions(self, requests: list[SubmitJob]) -> tuple[range, range]:
        texts = range(len(self.texts) + 1, len(self.texts) + 1 + len(requests))
        rows = range(len(self.specs), len(self.specs) + len(requests))
        specs = [each.spec for each in requests]
        self.texts += [text_of_spec(each.spec, each.digest) for each in requests]
        self.specs += specs
        self.spec_texts += texts
        self._text_of_digest.update(zip([(each.id, each.digest) for each in requests], texts, strict=True))
        self._row_of_spec.update(zip(map(id, specs), rows, strict=True))
        self._text_of_id.update(zip([each.id for each in requests], texts, strict=True))
        return texts, rows

    def _texts(self, table: EventTable, rows: list[Any]) -> list[int]:
        """Each row's text. A row that quotes a manifest is replaced by one that does not."""
        if table.kind is Answered:
            numbers = [self._text_of_digest.get((each.request, each.digest), 0) for each in rows]
        else:
            numbers = [0] * len(rows)
        for place, quotation in enumerate(map(table.find_quotation, rows)) if table.find_quotation else ():
            if quotation:
                rows[place], numbers[place] = quotation[0], self._add(quotation[1])
        for place, event in enumerate(rows) if table.has_digest and 0 in numbers else ():
            if event.digest and not numbers[place]:
                numbers[place] = self._add(Text(digest=event.digest))
                if table.kind is not Answered:
                    self._text_of_digest[event.id, event.digest] = numbers[place]
        return numbers

    def _new_spec(self, event: Any) -> int:
        """Admission may have changed the request's spec, as by a pool's defaults, and left its text as it was."""
        number = self._text_of_id.get(event.request, 0) if type(event) is JobAccepted and event.request else 0
        if not (number and is_text_of(self.texts[number - 1], event.spec)):
            number = self._add(text_of_spec(event.spec))
        self.spec_texts.append(number)
        self.specs.append(event.spec)
        return len(self.specs) - 1

    def _add(self, text: Text) -> int:
        self.texts.append(text)
        return len(self.texts)
