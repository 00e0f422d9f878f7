"""The manifest keys of long-running, scheduled and training jobs, in both directions."""

import json
from typing import Any

import pytest

from paceline.events.fields import ContradictionError, FieldError
from paceline.events.manifests import job_manifest, node_manifest, parse_job, parse_node, parse_pool, pool_manifest
from paceline.events.specs import MINUTE, SECOND, JobSpec, NodeSpec, Override, Probe, Schedule, Secret, Training

SERVICE = {"type": "service", "ports": ["http", {"name": "admin"}]}
TRAINING = {"type": "training"}


def job(**keys: Any) -> JobSpec:
    spec = parse_job({"name": "j", "command": "true", **keys})
    assert parse_job(json.loads(json.dumps(job_manifest(spec)))) == spec
    return spec


@pytest.mark.parametrize(
    ("keys", "preemptible", "stop_delay"),
    [
        ({"ports": "http"}, True, 0),
        (TRAINING, True, 0),
        ({"type": "service"}, False, 0),
        ({"type": "service", "revocable": True}, True, 0),
        ({"type": "daemon", "ports": "metrics"}, False, 2 * SECOND),
        ({"type": "stateful", "preemptible": True}, True, 0),
        (SERVICE | {"stop_delay": 0}, False, 0),
    ],
)
def test_defaults_follow_the_type(keys: dict[str, Any], preemptible: bool, stop_delay: int) -> None:
    spec = job(**keys)
    assert (spec.preemptible, spec.stop_delay) == (preemptible, stop_delay)


@pytest.mark.parametrize(
    ("written", "probe"),
    [
        ({"http": "/up"}, Probe(kind="http", port="http", path="/up")),
        (
            {"httpGet": {"port": "admin", "path": "/up"}, "periodSeconds": 5, "failureThreshold": 1},
            Probe(kind="http", port="admin", path="/up", period=5 * SECOND, failure_threshold=1),
        ),
        ({"tcp": 5432, "initial_delay": "1m"}, Probe(kind="tcp", port="5432", initial_delay=MINUTE)),
        ({"tcp_socket": {}}, Probe(kind="tcp", port="http")),
        ({"exec": {"command": ["test", "-e", "up"]}}, Probe(kind="exec", command=("test", "-e", "up"))),
        ({"command": "test -e up"}, Probe(kind="exec", command=("/bin/sh", "-c", "test -e up"))),
    ],
)
def test_probes_have_long_short_and_kubernetes_forms(written: dict[str, Any], probe: Probe) -> None:
    spec = job(**SERVICE, readinessProbe=written, liveness=written)
    assert spec.readiness == spec.liveness == probe


@pytest.mark.parametrize(
    ("keys", "sizes"),
    [
        ({}, (1, 1, 1)),
        ({"instances": 4}, (4, 4, 4)),
        ({"min_instances": 2}, (2, 2, 2)),
        ({"max_instances": 8}, (1, 1, 8)),
        ({"instances": 4, "min_instances": 2}, (2, 4, 4)),
        ({"instances": 4, "max_instances": 8}, (4, 4, 8)),
    ],
)
def test_a_training_range_has_the_contracts_defaults(keys: dict[str, int], sizes: tuple[int, int, int]) -> None:
    spec = job(**TRAINING, **keys)
    assert spec.training
    assert (spec.training.min_instances, spec.instances, spec.training.max_instances) == sizes


def test_speedup_keys_may_be_strings_in_any_order() -> None:
    spec = job(**TRAINING, training={"work": "1m", "speedup": {"10": 7, 2: 1.9, "0": 0}})
    assert spec.training == Training(work=MINUTE, sizes=(2, 10), speedups=(1.9, 7.0))


def test_what_the_node_provides() -> None:
    spec = job(
        type="stateful",
        volume={"mountPath": "/data/"},
        secrets=["token", {"name": "db", "env": "PASSWORD"}],
        overrides=[{"instances": ["3-4", 1], "env": {"ROLE": "replica"}}, {"instance": 0, "image": "db:2"}],
        gpu_model=["A100", "H100"],
    )
    assert spec.volume_path == "/data"
    assert spec.secrets == (Secret(name="token", path="token"), Secret(name="db", env="PASSWORD"))
    assert spec.overrides == (
        Override(instances=(1, 3, 4), env={"ROLE": "replica"}),
        Override(instances=(0,), image="db:2"),
    )
    assert spec.require == {"gpu-model": ("A100", "H100")}


def test_a_schedule_takes_a_zone_and_a_rule_for_overlap() -> None:
    spec = job(schedule="0  2 * * *", timeZone="Asia/Tokyo", concurrencyPolicy="Replace")
    assert spec.schedule == Schedule(cron="0 2 * * *", time_zone="Asia/Tokyo", overlap="replace")


@pytest.mark.parametrize(("share", "count"), [("25%", 2), ("1%", 1), ("100%", 10), ("70%", 7)])
def test_a_budget_may_be_a_percentage(share: str, count: int) -> None:
    assert job(type="service", instances=10, max_unavailable=share).max_unavailable == count


def test_an_image_may_bring_its_own_command() -> None:
    assert parse_job({"name": "j", "image": "nginx:1.27"}).groups[0].command == ()


def test_harmless_keys_change_nothing() -> None:
    unused = {"max_unavailable": 2, "ready_timeout": "1m", "min_instances": 2, "training": {"work": 5}}
    assert job(type="batch", **unused) == job()
    assert job(type="service", gang=False, retries=0) == job(type="service")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (SERVICE | {"gang": True}, "gang does not apply to a service job"),
        (SERVICE | {"retries": 3}, "retries does not apply to a service job: its instances always restart"),
        (SERVICE | {"schedule": "@daily"}, "schedule does not apply to a service job"),
        ({"type": "stateful", "revocable": True}, "revocable does not apply to a stateful job"),
        ({"type": "daemon", "instances": 3}, "instances does not apply to a daemon job"),
        ({"type": "daemon", "max_unavailable": "10%"}, "max_unavailable must be a count for a daemon"),
        (TRAINING | {"groups": [{"name": "a"}]}, "groups does not apply to a training job"),
        ({"volume": "/data"}, "only a stateful job has a volume"),
        ({"max_instances": 4}, "max_instances applies only to a job with `type: training`"),
        ({"revocable": True, "preemptible": False}, "preemptible is false, but a revocable job"),
        (TRAINING | {"min_instances": 4, "max_instances": 2}, "min_instances is 4, above max_instances (2)"),
        (TRAINING | {"instances": 9, "max_instances": 8}, "instances is 9, above max_instances (8)"),
        (TRAINING | {"instances": 1, "min_instances": 2}, "instances is 1, below min_instances (2)"),
        (TRAINING | {"training": {"speedup": {2: -1}}}, "training.speedup.2 holds -1"),
        (TRAINING | {"training": {"speedup": {2: 0}}}, "would never finish"),
        (SERVICE | {"livenessProbe": {"tcp": "htp"}}, "livenessProbe checks the port htp, which is not in ports. Did"),
        ({"readiness": {"http": "/"}}, "readiness has no port to check"),
        ({"ports": ["web-ui", "WEB_UI"]}, "ports[1] is WEB_UI, which would share a variable with web-ui"),
        ({"secrets": ["a", {"name": "b", "path": "a/b"}]}, "secrets[1].path is a/b, but a is at a"),
        ({"overrides": [{"instances": "0-3"}, {"instance": 3}]}, "overrides[1] is for instance 3"),
        ({"time_zone": "UTC"}, "time_zone has no effect without a schedule"),
    ],
)
def test_contradictions_say_why(keys: dict[str, Any], message: str) -> None:
    with pytest.raises(ContradictionError) as caught:
        job(**keys)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (SERVICE | {"max_unavailable": 0}, "max_unavailable must be a whole number from 1"),
        ({"ports": [8080]}, "ports[0] must be a name such as http, since the node chooses the number"),
        (SERVICE | {"readinessProbe": {"httpGet": {"path": "up"}}}, "readinessProbe.httpGet.path must be a URL path"),
        (SERVICE | {"readiness": {"tcp": 1, "http": "/"}}, "needs exactly one of"),
        (SERVICE | {"readiness": {"tcp": 1}, "readiness_probe": {"tcp": 1}}, "means the same as readiness"),
        ({"secrets": ["../other/key"]}, "secrets[0].name must be made of"),
        ({"secrets": [{"name": "k", "path": "a/../../k"}]}, "secrets[0].path must be a path without"),
        ({"secrets": [{"name": "k", "path": "/k"}]}, "secrets[0].path must be a relative path"),
        ({"image": "--rm"}, "image must be an image's name"),
        ({"overrides": [{"instances": "4-2"}]}, "must be a span from the lower number"),
        ({"schedule": "every day"}, "schedule is 'every day', which cannot be scheduled"),
        ({"schedule": "0 0 30 2 *"}, "schedule is '0 0 30 2 *', which"),
        ({"schedule": "@daily", "time_zone": "europe/paris"}, "Did you mean Europe/Paris?"),
    ],
)
def test_wrong_values_say_where(keys: dict[str, Any], message: str) -> None:
    with pytest.raises(FieldError) as caught:
        job(**keys)
    assert message in str(caught.value)


def test_pools_and_nodes_read_back() -> None:
    pool = parse_pool({"name": "/ml", "policy": "afs-l", "slack_limit": {"cpu": 4}, "gpu_model": "A100"})
    assert (pool.policy, pool.slack_limit, pool.gpu_models) == ("afs-l", {"cpu": 4000}, ("A100",))
    assert parse_pool(pool_manifest(pool)) == pool
    node = NodeSpec(
        name="n", runtime="podman", isolation="cgroup2", cordoned=True, failed_gpus=(1,), gpu_memory=1 << 34
    )
    assert parse_node(node_manifest(node)) == node
