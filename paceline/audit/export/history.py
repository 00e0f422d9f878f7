"""A journal as tables. docs/audit.md describes their columns."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, aclosing, nullcontext
from typing import BinaryIO, ClassVar

import msgspec

from paceline.audit.export.table import Column, Row, Write
from paceline.audit.export.text import csv_writer, json_lines_writer
from paceline.audit.records import JobRecord, RecordBuilder, RunRecord, current_until
from paceline.events.bus.base import Bus
from paceline.events.decisions import Answered, Reason
from paceline.events.journal import Round
from paceline.events.journal.reader import Progress, read_rounds
from paceline.events.specs import SECOND, Resources, device_numbers
from paceline.events.units import USUAL_RESOURCES, json_amount, json_resources

FORMATS = ("parquet", "csv", "jsonl")
ROWS_A_WRITE = 65_536


def _columns(described: str) -> list[Column]:
    """Parses `name` or `name:kind`, separated by spaces. The default kind is text."""
    pairs = (word.partition(":") for word in described.split())
    return [Column(name, kind or "text") for name, _, kind in pairs]  # type: ignore[arg-type]


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _why(reason: Reason | None) -> Row:
    return (reason.code, reason.text, reason.claimant or None) if reason else (None, None, None)


def _amounts(resources: Resources) -> Row:
    others = json_resources({name: amount for name, amount in resources.items() if name not in USUAL_RESOURCES})
    common = (float(json_amount(name, resources.get(name, 0))) for name in USUAL_RESOURCES)
    return *common, _json(others) if others else None


class Table:
    columns: ClassVar[list[Column]]

    def __init__(self) -> None:
        self._records = RecordBuilder()

    def rows(self, whole: Round) -> Iterable[Row]:
        raise NotImplementedError

    def still_live(self, now: int) -> Iterable[Row]:
        return ()


class Runs(Table):
    columns = _columns(
        "run:integer job uid type pool owner instance:integer attempt:integer version:integer node devices rule "
        "revocable:flag cpu:number memory:number gpu:number disk:number other_resources started:time ended:time "
        "seconds:number outcome exit_code:integer code reason claimant"
    )

    def rows(self, whole: Round) -> Iterable[Row]:
        return self._rows(self._records.take(whole.time, whole.decisions)[0], whole.time)

    def still_live(self, now: int) -> Iterable[Row]:
        return self._rows(self._records.runs.values(), now)

    def _rows(self, runs: Iterable[RunRecord], now: int) -> Iterator[Row]:
        amounts: dict[int, Row] = {}
        for run in runs:
            spec, ending = run.spec, run.ending
            if id(run.resources) not in amounts:
                amounts[id(run.resources)] = _amounts(run.resources)
            devices = " ".join(map(str, device_numbers(run.gpus))) if run.gpus else None
            yield (
                *(run.id, spec.name, run.job.uid, spec.type, spec.pool, run.job.owner, run.instance, run.attempt),
                *(run.version, run.node, devices, run.rule, spec.revocable, *amounts[id(run.resources)]),
                *(run.start, run.end, (now - run.start) / SECOND),
                *((ending.outcome, ending.exit_code, *_why(ending.reason)) if ending else (None,) * 5),
            )


class Jobs(Table):
    columns = _columns(
        "job uid type pool owner principal priority:integer labels state submitted:time started:time finished:time "
        "runs:integer evictions:integer exit_code:integer code reason claimant"
    )

    def rows(self, whole: Round) -> Iterable[Row]:
        return [self._row(job, "") for job in self._records.take(whole.time, whole.decisions)[1]]

    def still_live(self, now: int) -> Iterable[Row]:
        running = {run.job.uid for run in self._records.runs.values()}
        return (self._row(job, "running" if job.uid in running else "pending") for job in self._records.jobs.values())

    def _row(self, job: JobRecord, state: str) -> Row:
        spec, ending = job.spec, job.ending
        return (
            *(spec.name, job.uid, spec.type, spec.pool, job.owner, job.principal, spec.priority, _json(spec.labels)),
            *(ending.state if ending else state, job.submitted, job.started, job.finished),
            *(job.attempts.total(), job.evictions),
            *((ending.exit_code, *_why(ending.reason)) if ending else (None,) * 4),
        )


class Requests(Table):
    columns = _columns(
        "seq:integer time:time principal request action kind name uid state change code reason repeat:flag"
    )

    def rows(self, whole: Round) -> Iterable[Row]:
        for answer in whole.decisions:
            if isinstance(answer, Answered):
                texts = (getattr(answer, column.name) or None for column in self.columns[2:-1])
                yield whole.seq, whole.time, *texts, answer.first_seq is not None


class Decisions(Table):
    columns = _columns("seq:integer time:time epoch:integer decision fields")

    def rows(self, whole: Round) -> Iterable[Row]:
        return ((whole.seq, whole.time, whole.epoch, type(each).__name__, _json(each)) for each in whole.decisions)


TABLES: dict[str, type[Table]] = {"runs": Runs, "jobs": Jobs, "requests": Requests, "decisions": Decisions}


def _open_table(stream: BinaryIO, format_name: str, columns: list[Column]) -> AbstractContextManager[Write]:
    if format_name == "parquet":
        from paceline.audit.export.parquet import parquet_writer  # Arrow is slow to import

        return parquet_writer(stream, columns)
    return nullcontext((csv_writer if format_name == "csv" else json_lines_writer)(stream, columns))


async def export(bus: Bus, name: str, format_name: str, stream: BinaryIO, progress: Progress | None = None) -> int:
    """Write a table as the journal is read, and give the number of rows."""
    table, now, count = TABLES[name](), current_until(bus), 0
    rows: list[Row] = []
    with _open_table(stream, format_name, table.columns) as write:
        async with aclosing(read_rounds(bus, progress=progress)) as rounds:
            async for whole in rounds:
                rows += table.rows(whole)
                now = max(now, whole.time)
                if len(rows) >= ROWS_A_WRITE:
                    write(rows)
                    rows, count = [], count + len(rows)
        rows += table.still_live(now)
        write(rows)
    return count + len(rows)
