import inspect
import re
from pathlib import Path

import pytest

from paceline.audit.what_if.compare import Comparison
from paceline.audit.what_if.outcome import Outcome
from paceline.audit.what_if.timeline import is_run_again
from paceline.events.errors import InputError
from paceline.events.specs import SECOND, NodeSpec, PoolSpec, SettingsChange
from paceline.files import read_documents
from paceline.processors.core.admission import authorize as permit
from paceline.processors.core.admission import authorize_pools as permit_pools
from paceline.simulator.scenario import Scenario
from tests.support.histories import EVICTION, contended, record, run_again, submit
from tests.support.scripted import answer

SCENARIOS = Path(__file__).parents[1] / "processors/core/scenarios"


def would(comparison: Comparison, pool: str) -> Outcome:
    return next(each.would for each in comparison.pools if each.pool == pool)


@pytest.mark.parametrize("file", sorted(SCENARIOS.glob("*.yaml")), ids=lambda file: file.stem)
def test_no_change_reproduces_every_acceptance_scenario(file: Path, tmp_path: Path) -> None:
    for number, document in enumerate(read_documents(file)):
        assert run_again(record(document.value, tmp_path / str(number))).identical, document.value["about"]


@pytest.mark.parametrize("seed", range(4))
def test_no_change_reproduces_a_contended_cluster(seed: int, tmp_path: Path) -> None:
    assert run_again(record(contended(seed), tmp_path / "journal")).identical


def test_each_kind_of_change_has_its_effect(tmp_path: Path) -> None:
    journal = record(EVICTION, tmp_path / "journal")
    patient = run_again(journal, Scenario(settings=SettingsChange(preempt_after=500 * SECOND)))
    assert not patient.identical
    assert [(each.pool, each.happened.evictions, each.happened.mean_wait) for each in patient.pools] == [
        ("/", 2, 5),
        ("/etl", 2, 0),
        ("/ml", 0, 10),
    ]
    assert (would(patient, "/etl").evictions, would(patient, "/ml").mean_wait) == (0, 80)
    assert would(patient, "/etl").used == {"cpu": 800}

    larger = run_again(journal, Scenario(nodes=(NodeSpec(name="more", resources={"cpu": 4000}),)))
    assert (would(larger, "/").evictions, would(larger, "/").p95_wait) == (0, 0)

    capped = run_again(journal, Scenario(pools=(PoolSpec(name="/ml", limit={"cpu": 1000}),)))
    assert would(capped, "/ml").jobs == 0
    assert "The scheduler rejects 2 of the requests, where it rejected 1." in capped.assumptions


def test_a_reused_name_is_still_two_jobs_when_the_first_now_ends_later(tmp_path: Path) -> None:
    scenario = {
        "nodes": [{"name": "n", "resources": {"cpu": 4}}],
        "timeline": [
            submit(0, "nightly", 10, instances=4),
            submit(15, "nightly", 10, instances=4),
            submit(200, "end", 1),
        ],
    }
    journal = record(scenario, tmp_path / "journal")
    assert run_again(journal).identical
    narrow = would(run_again(journal, Scenario(pools=(PoolSpec(name="/default", limit={"cpu": 1000}),))), "/")
    assert (narrow.jobs, narrow.succeeded, narrow.used) == (3, 3, {"cpu": 81})


def test_it_says_what_it_had_to_guess(tmp_path: Path) -> None:
    scenario = {
        "nodes": [{"name": "n", "resources": {"cpu": 2}}],
        "timeline": [
            submit(0, "done", 30),
            submit(0, "endless"),
            submit(0, "huge", 999, cpu=8, instances=3),
            submit(500, "end", 30),
        ],
    }
    bigger = Scenario(nodes=(NodeSpec(name="big", resources={"cpu": 24000}),))
    comparison = run_again(record(scenario, tmp_path / "journal"), bigger)
    guesses = [line for line in comparison.assumptions if "batch instances" in line]
    assert [line.split()[0] for line in guesses] == ["3", "1"]
    assert would(comparison, "/").used == {"cpu": 30 + 530 + 3 * 8 * 30 + 30}


def test_a_change_that_the_scheduler_would_refuse_is_an_error(tmp_path: Path) -> None:
    pools = PoolSpec(name="/p", reservation={"cpu": 1000}), PoolSpec(name="/p/q", reservation={"cpu": 2000})
    with pytest.raises(InputError, match=r"would refuse this change: .*/p"):
        run_again(record(EVICTION, tmp_path / "journal"), Scenario(pools=pools))


def test_no_request_that_was_refused_for_who_sent_it_is_run_again() -> None:
    """The simulator is an admin, so it would be granted."""
    codes = set(re.findall(r'Refusal\(\s*"(\w+)"', inspect.getsource(permit) + inspect.getsource(permit_pools)))
    assert "not_yours" in codes
    assert [code for code in codes if is_run_again(answer("r", "job", "rejected", code=code))] == []
