import asyncio
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

import pytest

from paceline.events import decisions as d
from paceline.events.bus.base import Bus
from paceline.events.errors import InputError
from paceline.events.specs import PoolSpec
from paceline.processors.projector import Projector
from paceline.projections.queries.filters import JobFilter, NodeFilter
from paceline.projections.queries.reader import Queries
from paceline.projections.queries.search import search_jobs, search_nodes
from paceline.projections.queries.viewers import JOURNAL_HOLDER
from paceline.projections.store.projection import open_projection
from tests.support.scripted import (
    ScriptedJournal,
    answer,
    host_for,
    node,
    placed,
    running,
    scripted_journal,
    submitted,
    succeeded,
)


async def write_history(journal: ScriptedJournal) -> None:
    pools = [d.PoolSet(spec=PoolSpec(name=name)) for name in ("/ml", "/ml/research", "/mlops")]
    await journal.write(d.NodesJoined(nodes=[node("b"), node("a"), node("c")]), *pools)
    await journal.write(*submitted(1, "long", 2, pool="/ml/research"), placed(1, 1, ["a", "b"]))
    await journal.write(*submitted(2, "etl", owner="batch-service", pool="/mlops"), placed(2, 3, ["a"]))
    await journal.write(answer("r-bad", "bad", "rejected", code="unknown_pool", reason="no such pool"))
    await journal.write(*succeeded(2, [3]))
    await journal.write(d.NodesLost(nodes=["b"]), d.RunsEnded(job=1, runs=[2], outcome="lost", then="waiting"))
    await journal.write(placed(1, 4, ["c"], first_instance=1), *submitted(3, "etl"))


@pytest.fixture
async def journal(embedded_bus: Bus) -> AsyncIterator[ScriptedJournal]:
    async with scripted_journal(embedded_bus) as opened:
        await write_history(opened)
        yield opened


@pytest.fixture
async def projector(embedded_bus: Bus, journal: ScriptedJournal, tmp_path: Path) -> AsyncIterator[Projector]:
    async with open_projection(embedded_bus, tmp_path / "store") as projection:
        opened = Projector(embedded_bus, projection)
        await opened.feed.read_to_end()
        yield opened


@pytest.fixture
def queries(projector: Projector) -> Queries:
    return projector.queries


def test_live_ended_and_rejected_jobs_are_listed_in_order_of_submission(queries: Queries) -> None:
    listed = [(job.name, job.uid, job.state) for job in queries.jobs()]
    assert listed == [
        ("long", "long@1", "running"),
        ("etl", "etl@2", "succeeded"),
        ("bad", None, "rejected"),
        ("etl", "etl@3", "pending"),
    ]


async def test_filters(queries: Queries) -> None:
    async def uids(**wanted) -> list[str | None]:
        return [job.uid for job in (await search_jobs(queries, JobFilter(**wanted), None, 10)).items]

    assert await uids(states=("pending", "succeeded")) == ["etl@2", "etl@3"]
    assert await uids(pool="/ml") == ["long@1"]
    assert await uids(owner="batch-service") == ["etl@2"]
    ready = await search_nodes(queries, NodeFilter(states=("ready",)), None, 10)
    assert [each.name for each in ready.items] == ["a", "c"]


@pytest.mark.parametrize("limit", [1, 2, 3, 4])
async def test_pages_add_up_to_the_whole_list(queries: Queries, limit: int) -> None:
    for search, wanted, whole in (
        (search_jobs, JobFilter(), queries.jobs()),
        (search_nodes, NodeFilter(), queries.nodes()),
    ):
        pages = [await search(queries, wanted, None, limit)]
        while pages[-1].next:
            pages.append(await search(queries, wanted, pages[-1].next, limit))
        assert [item for page in pages for item in page.items] == whole
        assert all(0 < len(page.items) <= limit for page in pages)


async def test_a_made_up_page_is_refused(queries: Queries) -> None:
    with pytest.raises(InputError, match="after='etl'"):
        await search_jobs(queries, JobFilter(), "etl", 10)


@pytest.mark.parametrize(
    ("reference", "state"),
    [("etl", "pending"), ("etl@2", "succeeded"), ("bad", "rejected")]
    + [(unknown, None) for unknown in ("nobody", "long@2", "etl@", "etl@-1", "etl@" + "9" * 30, "etl@²")],
)
def test_a_name_means_the_latest_job_and_a_uid_exactly_one(queries: Queries, reference: str, state: str | None) -> None:
    job = queries.job(reference)
    assert (job.state if job else None) == state


def test_runs_and_history_span_ended_and_live(queries: Queries) -> None:
    runs = queries.runs("long") or []
    assert [(run.id, run.node, run.attempt, run.outcome, run.end) for run in runs] == [
        (1, "a", 1, None, None),
        (2, "b", 1, "lost", 6),
        (4, "c", 2, None, None),
    ]
    assert [queries.run("long", number) for number in (2, 3, 4)] == [runs[1], None, runs[2]]
    assert [line.event for line in queries.history("etl@2") or []] == [
        "submitted",
        "placed",
        "run succeeded",
        "succeeded",
    ]
    assert [(line.seq, line.text) for line in queries.seen_by(JOURNAL_HOLDER).history("bad")] == [(4, "no such pool")]
    assert (queries.runs("bad"), queries.runs("nobody"), queries.history("nobody")) == ([], None, None)


async def test_only_a_refused_new_job_is_listed_as_rejected(
    projector: Projector, journal: ScriptedJournal, queries: Queries
) -> None:
    before = queries.jobs()
    await journal.write(
        answer("r-bad", "bad", "rejected", code="unknown_pool", first_seq=4),
        answer("r2", "other", "rejected", code="id_reused"),
        answer("update", "long", "rejected", uid="long@1", code="immutable"),
        answer("stop", "nobody", "rejected", action="cancel", code="unknown_job"),
        answer("", "", "rejected", action="unknown", kind="unknown", code="malformed"),
    )
    await projector.feed.read_to_end()
    assert queries.jobs() == before


async def test_waits_end_with_the_round_that_they_wait_for(
    projector: Projector, journal: ScriptedJournal, queries: Queries
) -> None:
    since = queries.position.seq
    ended = asyncio.create_task(queries.ended("etl@3"))
    reached = asyncio.create_task(queries.reached(since + 2))
    await journal.write(answer("r3", "etl", "rejected", code="id_reused", digest="other"))
    await projector.feed.read_to_end()
    assert not any(task.done() for task in (ended, reached))

    refusal = answer("r3", "etl", "rejected", code="id_reused", digest="new")
    await journal.write(d.JobEnded(job=3, state="cancelled"), *submitted(4, "etl"), refusal)
    await projector.feed.read_to_end()
    await ended
    job = queries.job("etl@3")
    assert job is not None
    assert (job.uid, job.state) == ("etl@3", "cancelled")
    await reached


async def test_a_restarted_store_and_a_deleted_one_answer_alike(bus: Bus, tmp_path: Path) -> None:
    async def everything() -> object:
        async with open_projection(bus, tmp_path / "store") as projection:
            projector = Projector(bus, projection)
            async with running(projector.run(host_for(bus, tmp_path))):
                queries = projector.queries
                await queries.barrier()
                assert queries.position.seq == last
                jobs = queries.jobs()
                details = [(queries.runs(job.uid or job.name), queries.history(job.uid or job.name)) for job in jobs]
                return jobs, details, queries.nodes()

    async with scripted_journal(bus) as journal:
        await write_history(journal)
        last = await journal.write()
        earlier = await everything()
        last = await journal.write(*succeeded(1, [1, 4]))
    restarted = await everything()
    shutil.rmtree(tmp_path / "store")
    assert await everything() == restarted != earlier
