from contextlib import aclosing
from pathlib import Path
from typing import Any

import pytest
from msgspec.msgpack import decode

from paceline.audit.index import catch_up
from paceline.events.errors import InputError
from paceline.events.journal.archive import ArchiveBus
from paceline.events.journal.reader import read_rounds
from paceline.events.specs import SECOND
from paceline.projections.queries.filters import JobFilter
from paceline.projections.queries.reader import Listing
from paceline.projections.queries.subject_history import Subject, subject_history
from paceline.projections.store import keyframes
from paceline.projections.store.projection import open_projection
from paceline.projections.timeline.moment import PRESENT, Moment
from tests.support.histories import EVICTION, contended, record, submit
from tests.support.invariants import stored


@pytest.fixture(scope="module")
def journal(tmp_path_factory: pytest.TempPathFactory) -> Path:
    scenario = contended(1)
    scenario["timeline"] += [
        submit(10, "again", pool="/nowhere"),
        submit(20, "again", 5, cpu=0.001, pool="/a"),
        submit(300, "again", pool="/c"),
        submit(400, "again", 5, cpu=0.001, pool="/b"),
        # A pool that turns fair counts the use of its jobs, though none of them changes.
        {"at": 0, "pool": {"name": "/quiet"}},
        submit(1, "steady", pool="/quiet", require={"rack": "none"}),
        {"at": 350, "pool": {"name": "/quiet", "order": "fair"}},
    ]
    return record(scenario, tmp_path_factory.mktemp("history") / "journal")


def about_jobs(listing: Listing) -> Any:
    names = ["again", "again@3", "/a/again", *(f"j{number}" for number in range(0, 40, 4))]
    about = [(listing.job(name), listing.runs(name), listing.history(name), listing.runs(name, 2)) for name in names]
    rows = list(listing.job_rows(None))
    pages = [
        list(listing.job_rows(place, JobFilter(states=states), newest_first=newest_first))
        for place, _ in rows[::9]
        for newest_first in (False, True)
        for states in ((), ("pending",))
    ]
    return listing.position, rows, pages, about


@pytest.mark.parametrize(("work", "delta"), [(1500, 1), (6000, 1000)])
async def test_every_moment_is_answered_as_it_was_then(
    journal: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, work: int, delta: int
) -> None:
    monkeypatch.setattr(keyframes, "LEAST_WORK_BETWEEN", work)
    monkeypatch.setattr(keyframes, "READING_A_DELTA", delta)
    then = {}
    async with ArchiveBus(journal) as bus:
        for last in (33, 71, None):  # it is opened again between keyframes
            async with (
                open_projection(bus, tmp_path) as projection,
                aclosing(read_rounds(bus, projection.position)) as rounds,
            ):
                async for whole in rounds:
                    projection.apply(whole)
                    if whole.seq % 7 == 0:
                        then[whole.seq] = (
                            about_jobs(Listing(projection)),
                            Listing(projection).nodes(),
                            stored(projection.state),
                        )
                    if whole.seq == last:
                        break
                projection.save()
        async with open_projection(bus, tmp_path) as reopened:
            listing, left_out = Listing(reopened), 0
            assert len(list(reopened.snapshots.scan(b"kf"))) >= 3
            assert bool(list(reopened.snapshots.scan(b"kd"))) == (delta == 1)
            for seq, (jobs, nodes, state) in then.items():
                partial, past = [await listing.at(bus, Moment(seq=seq), whole=each) for each in (False, True)]
                assert about_jobs(partial) == about_jobs(past) == jobs
                assert past.nodes() == nodes
                assert decode(stored(past.state)) == decode(state)
                left_out += len(past.state.jobs) - len(partial.state.jobs)
    assert left_out
    assert len({repr(jobs[-1][0][0]) for jobs, *_ in then.values()}) >= 3


async def test_a_time_means_the_last_round_by_then_and_the_journal_has_ends(tmp_path: Path) -> None:
    async with ArchiveBus(record(EVICTION, tmp_path / "journal")) as bus, open_projection(bus, tmp_path) as projection:
        listing = Listing(projection)
        with pytest.raises(InputError, match="before the journal, which is still empty"):
            await listing.at(bus, Moment(seq=1))
        await catch_up(projection, projection.apply, bus, PRESENT, None)
        states = [
            job.state if (job := (await listing.at(bus, Moment(time=time))).job("train")) else None
            for time in (20 * SECOND - 1, 20 * SECOND, 30 * SECOND, 80 * SECOND, 10**15)
        ]
        assert states == [None, "pending", "running", "succeeded", "succeeded"]
        for early in (Moment(time=-1), Moment(seq=0)):
            with pytest.raises(
                InputError, match="before the journal, which begins with entry 1 at 1970-01-01T00:00:00Z"
            ):
                await listing.at(bus, early)
        with pytest.raises(InputError, match=f"last entry is {listing.position.seq}"):
            await listing.at(bus, Moment(seq=listing.position.seq + 1))


@pytest.mark.parametrize("subject", [Subject("node", "n0"), Subject("pool", "/c"), Subject("principal", "u")])
async def test_pages_of_a_history_add_up_to_the_whole(
    journal: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, subject: Subject
) -> None:
    async with ArchiveBus(journal) as bus, open_projection(bus, tmp_path / "no keyframes") as projection:
        await catch_up(projection, projection.apply, bus, PRESENT, None)
        whole = await subject_history(Listing(projection), bus, subject, PRESENT, PRESENT, 10**6)
    monkeypatch.setattr(keyframes, "LEAST_WORK_BETWEEN", 500)
    async with ArchiveBus(journal) as bus, open_projection(bus, tmp_path) as projection:
        await catch_up(projection, projection.apply, bus, PRESENT, None)
        listing = Listing(projection)
        page = await subject_history(listing, bus, subject, PRESENT, PRESENT, 10)
        lines, pages = page.items, 1
        while page.next:
            page = await subject_history(listing, bus, subject, Moment(seq=int(page.next)), PRESENT, 10)
            lines, pages = lines + page.items, pages + 1
        assert pages > 1
        assert lines == whole.items
        part = await subject_history(listing, bus, subject, Moment(time=100 * SECOND), Moment(time=300 * SECOND), 10**6)
        assert part.items == [line for line in lines if 100 <= line.time <= 300]
