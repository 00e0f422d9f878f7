"""A burst that all fits skips the queue, and nobody can tell but by the clock."""

from random import Random

import pytest

from paceline.events import decisions as d
from paceline.events import inputs as i
from paceline.processors.core.allocate import bursts
from paceline.processors.core.queue.pending import Queue
from tests.support.bench import Bench
from tests.support.workloads import random_tree

NODES = [{"name": f"n{n}", "resources": {"cpu": 16, "memory": "64Gi", "gpu": 4 * (n % 2)}} for n in range(12)]


@pytest.fixture
def queued(monkeypatch):
    """The names of the jobs that were put in the queue."""
    names, add = set(), Queue.add

    def noting(queue, ticket, *rest):
        names.add(ticket.ask.job.name)
        add(queue, ticket, *rest)

    monkeypatch.setattr(Queue, "add", noting)
    return names


def jobs(count=40, **manifest):
    return [Bench.submission(**{"name": f"j{n}", "resources": {"cpu": 1}} | manifest) for n in range(count)]


def mixed_jobs(rng, pools):
    return [
        Bench.submission(
            name=f"j{n}",
            pool=rng.choice(pools),
            instances=rng.choice([1, 1, 1, 3]),
            resources={"cpu": rng.choice([0.1, 0.5, 1]), "gpu": rng.choice([0] * 8 + [0.25, 1])},
            priority=rng.choice([0, 0, 2]),
            gang=rng.random() < 0.2,
            preemptible=rng.random() < 0.8,
            avoid={"node": ["n0"]} if rng.random() < 0.2 else {},
        )
        for n in range(rng.randint(32, 150))
    ]


def both_ways(monkeypatch, play):
    direct = play()
    monkeypatch.setattr(bursts, "SMALLEST_BURST", 10**9)
    return direct, play()


def test_a_burst_that_fits_is_never_queued(queued):
    bench = Bench(NODES)
    bench.round(*jobs())
    assert (len(bench.state.runs), queued) == (40, set())


@pytest.mark.parametrize("placement", ["best-fit", "spread"])
@pytest.mark.parametrize("seed", range(6))
def test_in_one_pool_it_gives_the_decisions_that_the_queue_gives(monkeypatch, seed, placement):
    direct, through_queue = both_ways(
        monkeypatch, lambda: Bench(NODES, placement=placement).round(*mixed_jobs(Random(seed), ["/default"]))
    )
    assert direct == through_queue


@pytest.mark.parametrize("seed", range(30))
def test_in_any_tree_it_starts_no_job_that_the_queue_would_hold_back(monkeypatch, seed):
    def play():
        rng, bench = Random(seed), Bench(NODES)
        pools, leaves = random_tree(rng)
        bench.round(*(i.SetPool(spec=bench.pool_spec(**pool)) for pool in pools))
        bench.round(*mixed_jobs(rng, leaves))
        return {job.name: len(job.runs) for job in bench.state.jobs.values()}

    direct, through_queue = both_ways(monkeypatch, play)
    assert direct == through_queue


def test_a_burst_that_fits_in_sum_but_not_on_the_nodes_takes_the_queue(queued):
    bench = Bench(NODES)
    bench.round(*jobs(37, resources={"cpu": 5}))
    assert (len(bench.state.runs), len(queued)) == (36, 37)


def test_it_stays_out_of_a_reservation_that_is_not_lent():
    bench = Bench(NODES)
    bench.pool(name="/kept", reservation={"cpu": 12 * 16 - 10}, lend=False)
    bench.round(*jobs())
    assert len(bench.state.runs) == 10


def test_it_does_not_pass_a_job_that_waits_for_the_room_just_freed():
    bench = Bench(NODES[:1])
    bench.submit(name="first", resources={"cpu": 16})
    bench.submit(name="second", resources={"cpu": 16})
    [run] = bench.runs("first")
    exited = i.RunsExited(runs=[run.id], causes=["exited"], exit_codes=[0], messages=[""])
    bench.round(exited, *jobs(resources={"cpu": 0.1}))
    assert [placed.job for placed in bench.of(d.RunsPlaced)] == [bench.job("second").id]


def test_running_jobs_are_not_taken_for_new_ones_when_a_new_resource_appears():
    bench = Bench(NODES)
    bench.round(*jobs())
    bench.round(i.NodesUp(nodes=[i.NodeSpec(name="odd", resources={"cpu": 1000, "licence": 1})]))
    assert (bench.of(d.RunsPlaced), len(bench.state.runs)) == ([], 40)
