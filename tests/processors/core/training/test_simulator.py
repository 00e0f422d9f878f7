import json
from xml.etree import ElementTree

import pytest
import yaml
from click.testing import CliRunner

from paceline.cli.simulate import simulate as simulate_command
from paceline.events.errors import InputError
from paceline.events.inputs import ProgressReported
from paceline.events.specs import SECOND
from paceline.processors.core.policies import POLICIES
from paceline.simulator.engine import Simulation
from paceline.simulator.scenario import parse_scenario


def simulate(text, observe=None):
    return Simulation(parse_scenario(yaml.safe_load(text)), observe).run()


def test_a_run_ends_with_its_node_though_the_core_waits_for_it():
    report = simulate("""
        nodes: [{name: a, resources: {cpu: 1}}]
        timeline:
          - {at: 0, submit: {name: j, on_lost: wait, resources: {cpu: 1}, simulate: {duration: 100}}}
          - {at: 10, fail_node: a}
          - {at: 500, recover_node: a}
    """)
    assert [(run.start, run.end, run.outcome) for run in report.runs] == [(0, 10, "lost"), (500, 600, "succeeded")]


@pytest.mark.parametrize("notice", [0, 30])
def test_work_on_a_reclaimed_node_is_stopped_before_the_node_goes(notice):
    report = simulate(f"""
        nodes: [{{name: a, resources: {{cpu: 1}}}}]
        timeline:
          - {{at: 0, submit: {{name: j, resources: {{cpu: 1}}}}}}
          - {{at: 10, reclaim_node: {{node: a, notice: {notice}}}}}
    """)
    assert [(run.end, run.outcome) for run in report.runs] == [(10 + notice, "stopped")]


def test_a_schedule_ticks_on_the_virtual_clock_and_its_copies_share_its_truth():
    report = simulate("""
        nodes: [{name: a, resources: {cpu: 1}}]
        timeline: [{at: 0, submit: {name: j, schedule: "@hourly", simulate: {duration: 5}}}]
        until: 9000
    """)
    assert [(run.start, run.end) for run in report.runs] == [(3600, 3605), (7200, 7205)]


@pytest.mark.parametrize("job", ["type: service", 'schedule: "@hourly"'])
def test_a_scenario_that_would_never_end_is_refused(job):
    with pytest.raises(InputError, match=r"never ends, since j would start again.*`until`"):
        simulate(
            f"{{nodes: [{{name: a}}], timeline: [{{at: 0, submit: {{name: j, {job}, simulate: {{duration: 1}}}}}}]}}"
        )


def test_progress_follows_the_spread_curve_and_is_reported_ever_less_often():
    reports = []

    def observe(state, inputs, decisions):
        events = (each.event for each in inputs if isinstance(each.event, ProgressReported))
        reports.extend((state.cell.time / SECOND, *event.fractions) for event in events)

    scenario = """
        nodes: [{name: a, count: 2, resources: {gpu: 2}}]
        timeline:
          - at: 0
            submit: {name: j, type: training, instances: 2, max_per: {node: 1}, resources: {gpu: 1},
                     simulate: {work: 1500, spread_speedup: {2: 1.5}}}
    """
    assert simulate(scenario, observe).jobs["j"].finished == 1000
    assert reports == [(60, 0.06), (120, 0.12), (360, 0.36)]


WORKLOAD = """
nodes: [{name: host, resources: {gpu: 2}}]
timeline:
  - {at: 0, submit: {name: long, type: training, instances: 2, resources: {gpu: 1}, training: {work: 1800}}}
  - {at: 0, submit: {name: short, type: training, instances: 2, resources: {gpu: 1}, training: {work: 200}}}
"""


def command(*arguments):
    return CliRunner().invoke(simulate_command, arguments, input=WORKLOAD, catch_exceptions=False).stdout


def test_compare_gives_each_policys_figures():
    results = json.loads(command("--compare", "--json", "-"))
    means = {result["policy"]: result["mean_completion"] for result in results}
    assert (means["fifo"], means["srjf"], means["soonest"]) == (950, 550, 550)
    assert means.keys() == POLICIES.keys()


def test_compare_draws_who_held_the_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "11")
    lines = command("-", "--compare", "fifo,srjf", "--chart", str(tmp_path / "chart.svg")).splitlines()
    assert (lines[lines.index("fifo") + 1], lines[lines.index("srjf") + 2]) == ("aaaaaaaaab", "baaaaaaaaa")
    paths = ElementTree.parse(tmp_path / "chart.svg").findall(".//{*}path[{*}title]")
    assert [path.get("d") for path in paths if path[0].text == "short"] == [
        "M864 0h96v1h-96zM864 1h96v1h-96z",
        "M0 0h96v1h-96zM0 1h96v1h-96z",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"), [(["--compare", "sonest"], "Did you mean soonest"), (["--chart", "c.png"], "must end in")]
)
def test_a_wrong_flag_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        command("-", *arguments)
