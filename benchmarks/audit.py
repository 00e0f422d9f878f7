"""Time travel, history and replay on a journal of a million runs, which the production core decides first.

    python -m benchmarks.audit [--runs N] [--instances N] [--keep DIR]

Times are CPU time, so that other work on the machine matters little. Commands include their start-up.
"""

import argparse
import asyncio
import io
import json
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

import fastavro

from benchmarks.measuring import run_paceline
from paceline.audit.index import open_index
from paceline.audit.recording import simulate_into
from paceline.audit.replay import replay_bus
from paceline.audit.source import Source
from paceline.cli.output import print_table
from paceline.events.bus.base import Bus
from paceline.events.journal.compression import decompress
from paceline.events.journal.reader import journal_of
from paceline.projections.timeline.moment import Moment
from paceline.schemas import event_schemas
from paceline.simulator.scenario import parse_scenario

NODES, CORES, POOLS = 1000, 32, 10
MEAN_DURATION = 600
SAMPLES = 20

Row = tuple[str, str, str]


def scenario(runs: int, instances: int) -> dict[str, Any]:
    """Jobs arrive at nine tenths of what the cluster can do, so that some wait and some are evicted."""
    draw, at, timeline = random.Random(7), 0.0, []
    for number in range(runs // instances):
        at += draw.expovariate(0.9 * NODES * CORES / (instances * MEAN_DURATION))
        job = {
            "name": f"job-{number}",
            "pool": f"/team-{draw.randrange(POOLS)}",
            "owner": f"user-{draw.randrange(50)}",
            "instances": instances,
            "resources": {"cpu": 1, "memory": "2Gi"},
            "simulate": {"duration": round(draw.uniform(0.1, 1.9) * MEAN_DURATION, 3)},
        }
        timeline.append({"at": round(at, 3), "submit": job})
    return {
        "nodes": [{"name": "node", "count": NODES, "resources": {"cpu": CORES, "memory": "128Gi"}}],
        "pools": [{"name": f"/team-{pool}", "reservation": {"cpu": 1000}} for pool in range(POOLS)],
        "timeline": timeline,
    }


async def decode_only(bus: Bus) -> int:
    """The peer: fastavro reads each table of decisions into plain columns, and checks and folds nothing.

    Gives the runs placed.
    """
    entry_schema, known, body, runs = fastavro.parse_schema(event_schemas()["Entry"][-1]), {}, b"", 0

    def decode(record: bytes, schema: Any = None) -> Any:
        return fastavro.schemaless_reader(io.BytesIO(record[10:]), schema or known[record[2:10].hex()])

    async with await bus.reader({journal_of(bus): 0}) as reader:
        async for records in reader.read_to_end():
            for record in records:
                entry = decode(record.value, entry_schema)
                known |= {key: fastavro.parse_schema(json.loads(text)) for key, text in entry["schemas"].items()}
                body = (body if entry["part"] else b"") + entry["body"]
                if entry["last"]:
                    whole = decode(decompress(body))
                    for number, table in enumerate(map(decode, whole["decisions"])):
                        if "first_run" in table:
                            steps, rows = table["instances"]["lengths"], whole["decision_order"].count(number)
                            runs += sum(accumulate(steps + steps[-1:] * (rows - len(steps))))
    return runs


async def timed(work: Callable[[], Awaitable[Any]]) -> tuple[float, Any]:
    began = time.process_time()
    result = await work()
    return time.process_time() - began, result


def spread(times: list[float]) -> str:
    return f"median {statistics.median(times) * 1000:,.1f} ms, worst {max(times) * 1000:,.1f} ms"


async def in_process(source: Source, jobs: int) -> tuple[list[Row], int, int]:
    draw = random.Random(1)
    async with source.open() as bus:
        peer, runs = await timed(lambda: decode_only(bus))
        replay, _ = await timed(lambda: replay_bus(bus))
        shutil.rmtree(source.data / "cache", ignore_errors=True)
        began = time.process_time()
        async with open_index(source, bus) as listing:
            indexing = time.process_time() - began
            entries = listing.position.seq
            travel, history = [], []
            for _ in range(SAMPLES):
                travel.append((await timed(lambda: listing.at(bus, Moment(seq=draw.randint(1, entries)))))[0])
                began = time.process_time()
                assert listing.history(f"job-{draw.randrange(jobs)}")
                history.append(time.process_time() - began)
    rows = [
        ("journal", f"{runs:,} runs, {jobs:,} jobs, {entries:,} entries", ""),
        ("fastavro decoding alone", f"{peer:.1f} s, {runs / peer:,.0f} runs/s", ""),
        ("full replay", f"{replay:.1f} s, {runs / replay:,.0f} runs/s", "100,000 runs/s"),
        ("building the index", f"{indexing:.1f} s, {runs / indexing:,.0f} runs/s", ""),
        ("the state at a moment", spread(travel), ""),
        ("a job's history", spread(history), "100 ms"),
    ]
    return rows, runs, entries


def as_commands(data: Path, runs: int, entries: int) -> list[Row]:
    draw, rows = random.Random(2), []
    for words, target in (("get jobs job-0", "1 s"), ("get jobs", "1 s"), ("get nodes", "1 s"), ("get pools", "1 s")):
        moments = [str(draw.randint(2 * entries // 100 + 3, entries)) for _ in range(5)]
        times = [run_paceline(*words.split(), "--json", "--data", str(data), "--at", at).seconds for at in moments]
        rows.append((f"paceline {words} --at, no server", spread(times), target))
    rows.append(
        ("paceline history, no server", spread([run_paceline("history", "job-0", "--data", str(data)).seconds]), "")
    )
    for words in ("usage", f"export -o {data.parent / 'runs.parquet'}", "verify --rules", "what-if"):
        took = run_paceline(*words.split(), "--data", str(data)).seconds
        rows.append((f"paceline {words.partition(' -o')[0]}", f"{took:.1f} s, {runs / took:,.0f} runs/s", ""))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--instances", type=int, default=100, help="in each job")
    parser.add_argument("--keep", type=Path, help="a folder to make the journal in, or to find it in again")
    parser.add_argument("--no-commands", action="store_true", help="measure only within this process")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = flags.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        if not (folder / "data").exists():
            simulate_into(folder / "archive", parse_scenario(scenario(flags.runs, flags.instances)))
            run_paceline("restore", str(folder / "archive"), "--data", str(folder / "data"))
        source = Source(folder / "data", None, "paceline")
        rows, runs, entries = asyncio.run(in_process(source, flags.runs // flags.instances))
        rows += [] if flags.no_commands else as_commands(source.data, runs, entries)
        print_table(("what", "measured", "target"), rows)


if __name__ == "__main__":
    main()
