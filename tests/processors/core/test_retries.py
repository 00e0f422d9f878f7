"""Where retries go, and when a node is set aside. The rule checker reads every round."""

import pytest

from paceline.audit.rules import RuleChecker, Violation
from paceline.events import decisions as d
from paceline.events import inputs as i
from paceline.events.incidents import ClockFollowed
from paceline.events.manifests import parse_node
from paceline.events.specs import HOUR
from paceline.processors.core import engine
from paceline.processors.core.engine import Core
from paceline.processors.core.explain.nodes import count_filtered
from paceline.processors.core.fit import selectors
from paceline.processors.core.lifecycle import exclusions
from paceline.projections.evolve import failures
from paceline.projections.state import Job
from paceline.projections.views.entities import node_view
from tests.support.bench import Bench
from tests.support.invariants import copy_of

USERS = ("ada", "bo", "cy")


class Cell(Bench):
    """Best-fit sends a first run to the lowest node that is open."""

    def __init__(self, nodes=10, placement="best-fit"):
        self.findings = []
        self._checker = RuleChecker(self.findings.append)
        specs = [
            {"name": f"n{each}", "resources": {"cpu": 8 + 8 * each, "gpu": 1}, "labels": {"rack": f"r{each // 2}"}}
            for each in range(nodes)
        ]
        super().__init__(specs, placement=placement, brake_for=0)

    def round(self, *events, user=None):
        super().round(*events, user=user)
        self._checker.check(self.state.cell.seq, self.now, self.decisions)
        return self.decisions

    @property
    def violations(self):
        return [each.text for each in self.findings if isinstance(each, Violation)]

    @property
    def excluded(self):
        return [name for name, node in self.state.nodes.items() if node.exclusion]

    def start(self, name, user=None, **manifest):
        answer = self.submit(user, name=name, **{"resources": {"cpu": 1}, "retries": 9} | manifest)
        assert answer.state != "rejected", answer.reason

    def where(self, name):
        return {run.instance: run.node for run in self.runs(name)}

    def fail(self, name, instances=None):
        self.exit(name, code=1, runs=[run for run in self.runs(name) if not instances or run.instance in instances])
        self.confirm_stops(name)
        self.wait(20)

    def fail_then_succeed(self, users, **manifest):
        for user in users:
            self.start("job", user, **manifest)
            self.fail("job")
            self.exit("job")

    def change_leader(self):
        self.state = copy_of(self.state)
        self.core = Core(self.state)


@pytest.fixture
def cell():
    cell = Cell()
    yield cell
    assert cell.violations == []


@pytest.mark.parametrize("placement", ["tight", "best-fit", "spread"])
@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"type": "service", "retries": None},
        {"revocable": True},
        {"gang": True},
        {"within": "rack"},
        {"type": "training", "min_instances": 1, "max_instances": 1, "resources": {"gpu": 1}},
    ],
    ids=str,
)
def test_a_retry_tries_every_node_and_then_the_one_that_failed_it_first(kind, placement):
    cell, tried = Cell(4, placement), []
    manifest = {"name": "job", "resources": {"cpu": 1}, "retries": 9} | kind
    cell.submit(**{key: value for key, value in manifest.items() if value})
    for _ in range(5):
        tried += cell.where("job").values()
        cell.fail("job")
        cell.change_leader()
    assert (len(set(tried[:4])), tried[4:], cell.violations) == (4, tried[:1], [])


def test_each_instance_avoids_its_own_node_though_together_they_failed_on_all():
    cell = Cell(2)
    cell.start("array", instances=12)
    before = cell.where("array")
    cell.fail("array", [0, 1, 8, 9])
    moved = {instance for instance, node in cell.where("array").items() if node != before[instance]}
    assert (before[1], before[8], moved) == ("n0", "n1", {0, 1, 8, 9})


def test_a_gang_leaves_the_rack_that_cannot_hold_it_without_the_failed_node(cell):
    cell.start("ring", gang=True, instances=2, within="rack", max_per={"node": 1})
    before = set(cell.where("ring").values())
    cell.fail("ring", [1])
    assert len(cell.runs("ring")) == 2
    assert before.isdisjoint(cell.where("ring").values())


def test_a_stateful_instance_returns_to_its_volume(cell):
    cell.submit(name="db", type="stateful", resources={"cpu": 1})
    cell.fail("db")
    assert cell.where("db") == {0: "n0"}


def test_a_node_is_set_aside_for_an_hour_and_says_why(cell):
    cell.submit(name="probe", type="daemon")
    cell.fail_then_succeed(USERS[:2])
    cell.change_leader()
    assert cell.excluded == []
    cell.fail_then_succeed(USERS[2:])
    view = node_view(cell.state, cell.state.nodes["n0"])
    assert (view.state, view.excluded_until) == ("cordoned", cell.now / 1e6 + 3600)
    assert view.exclusion_reason == "runs of 3 users failed on it and then succeeded elsewhere"
    assert not any(run.stop for run in cell.runs("probe"))
    cell.start("picky", require={"node": "n0"})
    assert count_filtered(cell.core.cache, cell.job("picky"), 0).rejected["are set aside because of failing runs"] == 1
    cell.change_leader()
    cell.wait(3599)
    assert (cell.where("picky"), cell.core.next_wake()) == ({}, cell.now + 10**6)
    cell.wait(1)
    assert cell.where("picky") == {0: "n0"}


@pytest.mark.parametrize("kind", [{"gang": True, "instances": 2}, {"instances": 2}], ids=str)
def test_gangs_and_arrays_are_evidence_too(cell, kind):
    cell.fail_then_succeed(USERS, **kind)
    assert cell.excluded == ["n0"]


def test_an_admin_ends_it_early_and_the_old_evidence_is_spent(cell):
    cell.fail_then_succeed(USERS)
    assert cell.request(i.UndrainNode(node="n0"), user="ada").state == "rejected"
    assert cell.request(i.UndrainNode(node="n0")).change == "updated"
    cell.fail_then_succeed(USERS[:2])
    assert cell.excluded == []


def test_it_follows_the_clock(cell):
    cell.fail_then_succeed(USERS)
    cell.now += 5 * HOUR
    cell.round(ClockFollowed(by=5 * HOUR, measured=True))
    assert (cell.excluded, cell.core.next_wake()) == (["n0"], cell.now + HOUR)


def _for_three_owners(cell, who):
    cell.pool(name="/default", delegates=["portal"])
    for owner in USERS:
        spec = cell.submission(name="job", resources={"cpu": 1}, retries=1).spec
        cell.request(i.SubmitJob(spec=spec, owner=owner), user=who)
        cell.fail("job")
        cell.exit("job")


@pytest.mark.parametrize(("who", "excluded"), [("portal", []), (None, ["n0"])])
def test_owners_count_as_users_only_on_an_admins_word(cell, who, excluded):
    _for_three_owners(cell, who)
    assert cell.excluded == excluded


@pytest.mark.parametrize("choice", [{"require": {"node": ["n0", "n1"]}}, {"avoid": {"node": "n5"}}], ids=str)
def test_a_job_that_names_nodes_is_no_evidence(cell, choice):
    cell.fail_then_succeed(USERS[:2])
    cell.fail_then_succeed(USERS[2:], **choice)
    assert cell.excluded == []


def test_a_job_that_was_changed_before_it_succeeded_is_no_evidence(cell):
    cell.fail_then_succeed(USERS[:2])
    cell.start("job", "cy")
    cell.exit("job", code=1)
    cell.start("job", "cy", resources={"cpu": 2})
    cell.wait(5)
    cell.exit("job")
    assert cell.excluded == []


def test_a_later_success_on_the_node_clears_it_but_an_earlier_run_does_not(cell):
    cell.start("earlier")
    cell.fail_then_succeed(USERS[:2])
    cell.start("later")
    cell.exit("later")
    cell.fail_then_succeed(USERS[2:])
    cell.exit("earlier")
    assert cell.excluded == []
    cell.fail_then_succeed(USERS[:2])
    assert cell.excluded == ["n0"]


def test_evidence_lasts_an_hour(cell):
    cell.fail_then_succeed(USERS[:1])
    cell.wait(3600)
    cell.fail_then_succeed(USERS[1:])
    assert cell.excluded == []


@pytest.mark.parametrize("leaving", [i.NodesSilent(nodes=["n19"]), i.DrainNode(node="n19", notice=HOUR)], ids=type)
def test_when_a_node_leaves_the_oldest_exclusion_over_a_tenth_ends(leaving):
    cell = Cell(20)
    for _ in range(3):
        cell.fail_then_succeed(USERS)
    assert cell.excluded == ["n0", "n1"]
    cell.round(leaving)
    assert ([each.reason.code for each in cell.of(d.NodeExcluded)], cell.excluded) == (["too_few_nodes"], ["n1"])
    assert cell.violations == []


def test_a_node_that_is_removed_leaves_no_exclusion_behind():
    cell = Cell(11)
    cell.fail_then_succeed(USERS)
    cell.round(i.NodesSilent(nodes=["n0"]))
    cell.request(i.RemoveNode(node="n0"))
    cell.round(i.NodesUp(nodes=[parse_node({"name": "n0", "resources": {"cpu": 8}})]))
    cell.wait(3600)
    assert (cell.excluded, cell.violations) == ([], [])


def test_a_job_remembers_only_so_many_failures(cell, monkeypatch):
    monkeypatch.setattr(failures, "INSTANCES_KEPT", 3)
    monkeypatch.setattr(failures, "NODES_KEPT", 2)
    cell.start("array", instances=5)
    for _ in range(4):
        cell.fail("array")
    assert [len(nodes) for nodes in cell.job("array").failed_on.values()] == [2, 2, 2]


def _places_there(cell):
    cell.fail_then_succeed(USERS)
    cell.start("next")


def _loses_a_node(cell):
    cell.fail_then_succeed(USERS)
    cell.round(i.NodesSilent(nodes=["n9"]))


def _waits(cell):
    cell.fail_then_succeed(USERS)
    cell.wait(3600)


FILTERS_BUT_ONE = [each for each in selectors.FILTERS if each.rejects is not selectors.exclusion]
BUGS = {
    "n0 was set aside": (selectors, "FILTERS", FILTERS_BUT_ONE, _places_there),
    "evidence of 2 users": (exclusions, "USERS_NEEDED", 2, lambda cell: cell.fail_then_succeed(USERS[:2])),
    "evidence of 1 users": (Job, "confined_as", lambda *_: "", lambda cell: _for_three_owners(cell, "portal")),
    "for over an hour": (exclusions, "EXCLUDED_FOR", 2 * HOUR, _waits),
    "1 of 9 nodes were set aside": (exclusions, "ONE_NODE_IN", 5, _loses_a_node),
    "after its time was up": (engine, "end_exclusions", lambda round_: None, _waits),
}


@pytest.mark.parametrize("caught", BUGS)
def test_the_rule_checker_catches_a_core_that_breaks_a_rule(caught, monkeypatch):
    *bug, story = BUGS[caught]
    story(honest := Cell())
    monkeypatch.setattr(*bug)
    story(broken := Cell())
    assert honest.violations == []
    assert any(caught in text for text in broken.violations), broken.violations


def test_daemons_and_stateful_instances_go_on_using_a_node_that_is_set_aside(cell):
    cell.submit(name="db", type="stateful", resources={"cpu": 1})
    cell.submit(name="probe", type="daemon", max_unavailable=10)
    cell.ready("probe")
    cell.fail_then_succeed(USERS)
    cell.fail("db")
    cell.submit(name="probe", type="daemon", max_unavailable=10, env={"V": "2"})
    cell.confirm_stops("probe")
    assert (cell.excluded, cell.where("db")) == (["n0"], {0: "n0"})
    assert sorted((run.node, run.version) for run in cell.runs("probe")) == [(f"n{each}", 2) for each in range(10)]
