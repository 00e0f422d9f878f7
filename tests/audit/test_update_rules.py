"""Each fault is planted in the production core, and the rule checker alone must find it."""

import pytest

from paceline.audit.rules import RuleChecker, Violation
from paceline.processors.core.cache.job_rows import JobRow
from paceline.processors.core.jobs import replacements
from paceline.processors.core.services import planner, replacer
from paceline.processors.core.services.planner import Planner
from paceline.processors.core.services.replacer import Replacer
from paceline.simulator.engine import Simulation
from paceline.simulator.scenario import parse_scenario


def update(first, second, *others, cpu=8):
    job = {"name": "app", "type": "service", "resources": {"cpu": 2}, "simulate": {"ready_after": 5}} | first
    timeline = [{"at": 0, "submit": job}, *others, {"at": 50, "submit": job | {"env": {"V": "2"}} | second}]
    return {"nodes": [{"name": "n", "resources": {"cpu": cpu}}], "timeline": timeline, "until": 100}


def drain(**job):
    scenario = update(job, {})
    scenario["timeline"][1:] = [
        {"at": 10, "add_node": {"name": "spare", "resources": {"cpu": 8}}},
        {"at": 50, "drain_node": "n"},
    ]
    return scenario


def surging(limit):
    return [(module, "surge_limit", lambda _: limit) for module in (replacer, replacements)]


NO_BUDGET = [(Replacer, "_budget", lambda _: 9)]
NO_PLANNING = [
    (Planner, "why_never", lambda *_, **__: None),
    (Planner, "in_place", lambda _, job, runs, most: (runs[:most], [])),
    (Replacer, "_stop_together", lambda replacer, runs: replacer.stop(runs) or len(runs)),
]
HUGE, SMALL = {"resources": {"cpu": 64}}, {"resources": {"cpu": 1}}
QUEUE = {"at": 10, "submit": {"name": "queue", "instances": 9, "resources": {"cpu": 1}}}
FIXED_PORT = {"readiness_probe": {"tcp_socket": {"port": 8080}}}
ANY_PORT = [(module, "has_fixed_port", lambda _: False) for module in (planner, replacements)]

FAULTS = {
    "passes the budget in an update": (update({"instances": 4}, {}), NO_BUDGET, "over its max_unavailable of 1"),
    "passes the budget in a drain": (drain(instances=4), NO_BUDGET, "over its max_unavailable of 1"),
    "stops a service for a version without room": (update({"instances": 2}, HUGE), NO_PLANNING, "room for 0"),
    "stops a daemon for a version without room": (update({"type": "daemon"}, HUGE), NO_PLANNING, "node cannot take"),
    "gives away vacated room": (
        update({"instances": 4}, SMALL, QUEUE),
        [(JobRow, "keep_vacated", lambda *_: None)],
        "that the update of app had freed",
    ),
    "updates the last ready instance first": (update({}, {}), surging(0), "though a successor had room"),
    "drains the last ready instance first": (drain(), surging(0), "though a successor had room on spare"),
    "overlaps in spite of on_lost": (drain(on_lost="wait"), surging(1), "on_lost: wait"),
    "overlaps on the port of the new version": (update({}, FIXED_PORT), ANY_PORT, "share a fixed port"),
    "overlaps on the port of the old version": (
        update(FIXED_PORT, {"ports": ["http"], "readiness_probe": {"tcp_socket": {"port": "http"}}}),
        ANY_PORT,
        "share a fixed port",
    ),
    "passes max_surge": (drain(instances=3, max_surge=1), surging(2), "over its max_surge of 1"),
}


def violations(scenario, engine="0.2.0+0123456789ab"):
    findings = []
    checker = RuleChecker(findings.append)
    checker.note_engine(engine)
    Simulation(
        parse_scenario(scenario), lambda state, _, made: checker.check(state.cell.seq, state.cell.time, made)
    ).run()
    return [each.text for each in findings if isinstance(each, Violation)]


@pytest.mark.parametrize("fault", FAULTS)
def test_the_rules_catch_a_core_that(fault, monkeypatch):
    scenario, patches, caught = FAULTS[fault]
    assert violations(scenario) == []
    for patch in patches:
        monkeypatch.setattr(*patch)
    assert any(caught in text for text in violations(scenario)), violations(scenario)


def test_version_0_1_was_free_to_stop_an_instance_first(monkeypatch):
    for patch in [*NO_PLANNING, *surging(0)]:
        monkeypatch.setattr(*patch)
    assert violations(update({}, HUGE))
    assert violations(update({}, HUGE), engine="0.1.0+0123456789ab") == []
