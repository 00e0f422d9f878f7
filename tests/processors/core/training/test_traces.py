import pytest

from paceline.events.errors import InputError
from paceline.importers import Options, import_files
from paceline.simulator.scenario import parse_scenario

WORKLOAD = "name,time,application,num_replicas,batch_size\nnet-0,7,net,3,64\n"
SCALING = """application,batch_size,gpus,runtime_packed_s,speedup_packed,speedup_spread
net,64,2,600.3,1.5,1.25
net,64,1,900.5,1,1
"""
PHILLY = "timestamp,duration,num_gpus,cluster\n2017-10-13 07:01:55,66.5,16,a\n2017-10-13 07:00:00,10,1,b\n"


@pytest.fixture
def imported(tmp_path):
    def imported(jobs, beside=None, **options):
        for name, text in {"jobs.csv": jobs, **(beside or {})}.items():
            (tmp_path / name).write_text(text)
        scenario = import_files([tmp_path / "jobs.csv"], Options(**options)).scenario
        parse_scenario(scenario)
        return scenario

    return imported


@pytest.mark.parametrize("scaling", [SCALING, SCALING.replace(",", ";").replace(".", ",")])
def test_a_pollux_workload_is_joined_with_the_scaling_beside_it(imported, scaling):
    scenario = imported(WORKLOAD, {"scaling.csv": scaling}, policy="afs-l")
    job = scenario["timeline"][0]["submit"]
    assert (scenario["settings"], scenario["pools"][0]["policy"]) == ({"resize_cost": 30}, "afs-l")
    assert (job["min_instances"], job["instances"], job["max_instances"]) == (1, 2, 2)
    assert job["training"] == {"work": 900.5, "speedup": {"1": 1, "2": 1.5}}
    assert job["simulate"] == {"spread_speedup": {"1": 1, "2": 1.25}}


def test_an_afs_trace_without_hints_keeps_its_work_as_the_truth(imported):
    speeds = {"model_speed.csv": "model,gpus,time_per_iter_us\nNet,1,2000000\nNet,2,1250000\n"}
    step = imported("arrival_s,model,requested_gpus,iterations\n5,Net,1,10.5\n", speeds, no_hints=True)["timeline"][0]
    assert "training" not in step["submit"]
    assert step["submit"]["simulate"] == {"work": 21, "speedup": {"1": 1, "2": 1.6}}


@pytest.mark.parametrize("date", ["2017-10-13", "13/10/2017", "10/13/2017", "13.10.2017"])
def test_philly_jobs_are_timed_from_the_first(imported, date):
    steps = imported(PHILLY.replace("2017-10-13", date))["timeline"]
    assert [(step["at"], step["submit"]["training"]["work"]) for step in steps] == [(0, 10), (115, 1064)]


@pytest.mark.parametrize(
    ("jobs", "scaling", "options", "message"),
    [
        (WORKLOAD, None, {}, "speeds are in scaling.csv"),
        (WORKLOAD.replace(",64", ",65"), SCALING, {}, r"jobs.csv:2: net with batch size 65 is not in"),
        (WORKLOAD, SCALING.replace("1.5", "-1.5"), {}, "scaling.csv:2: speedup_packed must be a number"),
        (WORKLOAD, SCALING.replace("64,1,", "64,3,"), {}, "has no row for 1 GPU"),
        (PHILLY.replace("2017-10-13", "01/02/2017"), None, {}, ":2: .*either way round"),
        (PHILLY, None, {"cluster": "zzz"}, "The trace has: a, b"),
    ],
)
def test_errors(imported, jobs, scaling, options, message):
    with pytest.raises(InputError, match=message):
        imported(jobs, scaling and {"scaling.csv": scaling}, **options)
