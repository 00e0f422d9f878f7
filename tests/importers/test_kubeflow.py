import json
import subprocess

import pytest
import yaml

from paceline.events.errors import InputError
from paceline.events.manifests import job_manifest, parse_job
from paceline.sinks.common.environment import expand
from tests.support.foreign_files import PYTORCH, TENSORFLOW, VODA


def role(replicas=2, pod=(), **container):
    container = {"image": "i", "resources": {"limits": {"cpu": 1}}, **container}
    return {
        "replicas": replicas,
        "restartPolicy": "Never",
        "template": {"spec": {"containers": [container], **dict(pod)}},
    }


def kubeflow(kind, roles, metadata=(), **spec):
    holder = {"MPIJob": "mpi", "PyTorchJob": "pytorch", "TFJob": "tf"}[kind] + "ReplicaSpecs"
    named = {"name": "j", **dict(metadata)}
    return json.dumps(
        {"apiVersion": "kubeflow.org/v1", "kind": kind, "metadata": named, "spec": {holder: roles, **spec}}
    )


def mpi(*command, metadata=(), **spec):
    return kubeflow("MPIJob", {"Launcher": role(1, command=command), "Worker": role(3)}, metadata, **spec)


def sizes(result):
    return tuple(result.only.get(key) for key in ("min_instances", "instances", "max_instances"))


def run(command, **env):
    env |= {"PATH": "/usr/bin:/bin"}
    return subprocess.run(expand(command, env), env=env, capture_output=True, text=True, timeout=60).stdout.splitlines()


def test_a_pytorch_job_is_a_gang_that_its_master_leads(convert):
    result = convert(PYTORCH)
    worker = {"resources": {"cpu": 0.5, "memory": "1Gi", "gpu": 2}, "args": ["--epochs", "3"]}
    assert result.only == {
        "kind": "Job",
        "name": "vision",
        "gang": True,
        "image": "vision:2",
        "groups": [
            {
                "name": "master",
                "instances": 1,
                "resources": {"cpu": 1},
                "command": ["python", "train.py"],
                "leads": True,
            },
            {"name": "worker", "instances": 3, **worker},
        ],
        "overrides": [{"instances": "0-0", "image": "vision:1"}],
        "require": {"zone": ["east"]},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "retries": 2,
        "time_limit": 3600,
        "labels": {"team": "eyes"},
    }
    assert "nodeSelector holds for the master too" in result.notes
    assert parse_job(job_manifest(result.spec)) == result.spec


def test_the_workers_of_a_tensorflow_job_lead_unless_it_has_a_chief(convert):
    result = convert(TENSORFLOW)
    assert (result.spec.name, result.notes) == ("rank", "")
    assert [(each.name, each.instances, each.leads) for each in result.spec.groups] == [
        ("worker", 1, True),
        ("ps", 2, False),
    ]
    groups = convert(kubeflow("TFJob", {"Worker": role(), "chief": role(1)})).spec.groups
    assert [(each.name, each.leads) for each in groups] == [("chief", True), ("worker", False)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (VODA, (2, 3, 6)),
        (mpi("horovodrun", "-np", "2", "--min-np", "1", "--max-np=5"), (1, 3, 5)),
        (mpi("sh", "-c", "horovodrun --num-proc 4 \\\n --max-num-proc '8' x"), (4, 4, 8)),
        (mpi("horovodrun", "--min-np", "3", "--max-np", "16", slotsPerWorker=2), (2, 3, 8)),
        (mpi("horovodrun", "-np", "1", "--host-discovery-script", "d"), (1, 3, 3)),
        (mpi("mpirun", metadata={"annotations": {"paceline/max-replicas": "9"}}), (3, 3, 9)),
        (mpi("mpirun", "-np", "3"), (None, None, None)),
        (kubeflow("PyTorchJob", {"Worker": role()}, elasticPolicy={"minReplicas": 1, "maxReplicas": 4}), (1, 2, 4)),
        (kubeflow("PyTorchJob", {"Worker": role()}, elasticPolicy={"maxReplicas": 4}), (4, 4, 4)),
        (kubeflow("PyTorchJob", {"Worker": role()}, elasticPolicy={"maxRestarts": 4}), (2, 2, 2)),
    ],
    ids=range(10),
)
def test_elastic_bounds(convert, text, expected):
    assert sizes(convert(text)) == expected


def test_horovod_can_start_at_the_least_size(convert):
    result = convert(mpi("horovodrun", "-np", "4", "--min-np", "2", "--max-np", "5", "train", "-np", "9"))
    assert result.only["command"][2].endswith("exec horovodrun -np 2 --min-np 2 --max-np 5 train -np 9")
    assert "-np lowered to 2" in result.notes


def test_the_settings_of_scheduler_mode(convert):
    annotations = {"paceline/work": "2h", "paceline/speedup": '{"1": 1, "4": 3}', "paceline/time-limit": "1d"}
    labels = {"paceline/pool": "ml", "paceline/preemptible": "false", "paceline/min-replicas": "1"}
    job = convert(mpi("horovodrun", metadata={"annotations": annotations, "labels": labels})).only
    assert (job["pool"], job["preemptible"], job["min_instances"], job["time_limit"]) == ("/ml", False, 1, "1d")
    assert (job["training"], "labels" in job) == ({"work": "2h", "speedup": {"1": 1, "4": 3}}, False)


def test_the_first_worker_runs_the_launcher_and_its_words_stay_words(convert):
    words = ["--max-np", "4", "a b", "'; echo no", "`echo no`", "$HOME", "*"]
    command = convert(mpi("printf", "%s\\n", *words, "/etc/mpi/discover_hosts.sh")).spec.groups[0].command
    assert run(command, RANK="0", PACELINE_DISCOVER_HOSTS="/my hosts") == [*words, "/my hosts"]
    script = convert(VODA).only["command"][2]
    assert script.endswith('-np 2 --max-np 6 --host-discovery-script "$PACELINE_DISCOVER_HOSTS" train')


@pytest.mark.parametrize(
    "command",
    [
        ["printf", "%s\\n", "$(B)", "$$(B)", "$(RANK)", "$$5"],
        ["sh", "-c", "printf '%s\\n' $(B) '$$(B)' $(RANK) '$$5'"],
    ],
    ids=["words", "script"],
)
def test_references_are_replaced_as_the_kubelet_would(convert, command):
    env = [{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)2"}]
    spec = convert(kubeflow("PyTorchJob", {"Worker": role(command=command, env=env)})).spec
    assert run(spec.groups[0].command, RANK="7", **spec.env) == ["12", "$(B)", "7", "$5"]


def test_a_pods_keys(convert):
    expressions = [
        {"key": "zone", "operator": "In", "values": ["a", "b"]},
        {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["h"]},
        {"key": "cores", "operator": "Gt", "values": ["4"]},
    ]
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": expressions}]}
    }
    env = [
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}},
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
    ]
    resources = {
        "requests": {"memory": "1Gi"},
        "limits": {"memory": "2Gi", "rdma/hca": 1, "epc": "8Mi", "hugepages-2Mi": "8Mi"},
    }
    worker = role(pod={"affinity": {"nodeAffinity": required}}, env=env, resources=resources, workingDir="/w")
    worker["template"]["spec"]["containers"].insert(0, {"name": "proxy", "image": "p"})
    worker["template"]["spec"]["containers"][1]["name"] = "pytorch"
    result = convert(
        kubeflow("PyTorchJob", {"Worker": worker}, {"annotations": {"paceline/pool": "ml"}}, nprocPerNode="gpu")
    )
    assert result.only == {
        "kind": "Job",
        "name": "j",
        "pool": "/ml",
        "gang": True,
        "image": "i",
        "instances": 2,
        "resources": {"memory": "1Gi", "rdma/hca": 1},
        "env": {"PET_NPROC_PER_NODE": "gpu"},
        "require": {"zone": ["a", "b"]},
        "avoid": {"node": ["h"]},
        "workdir": "/w",
        "secrets": [{"name": "hub.token", "env": "TOKEN"}],
    }
    for dropped in ("containers[0]", "matchExpressions[2]", "env[1]", "limits.memory", "epc", "hugepages-2Mi"):
        assert f"{dropped} is not carried over" in result.notes


def test_lists_and_other_objects_in_the_file(convert):
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    for text in (
        f"{json.dumps(claim)}\n---\n{TENSORFLOW}",
        json.dumps({"kind": "List", "items": [claim, yaml.safe_load(TENSORFLOW)]}),
    ):
        result = convert(text)
        assert result.manifests == convert(TENSORFLOW).manifests
        assert result.notes.startswith("f:1: the document is not carried over: it is 'PersistentVolumeClaim'")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            TENSORFLOW.replace("tfReplicaSpecs", "replicaSpecs"),
            "5: spec.tfReplicaSpecs has no replicas. Looked for Chief",
        ),
        (PYTORCH.replace("1Gi", "lots"), "21: .*requests.memory must be a size"),
        (VODA.replace('"6"', '"1"'), "12: .* asks for at least 2 workers, and at most 1"),
        (VODA.replace('"6"', "many"), "12: .* sets --max-np, which must be a whole number"),
        (
            "apiVersion: apps/v1\nkind: Deployment\n",
            "1: Kubernetes' 'Deployment' is of no known kind. Looked for .* TFJob",
        ),
    ],
    ids=range(5),
)
def test_errors(convert, text, message):
    with pytest.raises(InputError, match=f"^f:{message}"):
        convert(text)


LATE = [
    {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
    {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}},
    {"name": "date", "valueFrom": {"configMapKeyRef": {"name": "run", "key": "date"}}},
    {"name": "URL", "value": "http://$(IP)"},
]


def test_a_shell_reads_what_kubernetes_fills_in_and_does_not_run_it(convert):
    worker = role(env=LATE, command=["sh", "-c"], args=['echo "$(IP)|$(KEY)|$(date)|$(echo ran)"'])
    result = convert(kubeflow("PyTorchJob", {"Worker": worker}))
    assert run(result.only["command"], PACELINE_ADDRESS="a", KEY="k") == ["a|k||ran"]
    assert "IP comes from Kubernetes itself. Read PACELINE_ADDRESS in its place" in result.notes
    assert "has $(date) in its command, which gets no value here" in result.notes
    assert "env[3] has $(IP) in its value, which stays as it is written" in result.notes
    assert "$(KEY)" not in result.notes


def test_a_plain_command_gets_the_address_and_a_remark_on_its_secret(convert):
    result = convert(kubeflow("PyTorchJob", {"Worker": role(env=LATE, command=["echo"], args=["$(IP)", "$(KEY)"])}))
    assert run(result.only["command"], PACELINE_ADDRESS="a") == ["a $(KEY)"]
    assert "has $(KEY) in its command, which gets no value here" in result.notes


def test_a_kubernetes_workload_is_sent_to_kubectl(convert):
    job = "apiVersion: batch/v1\nkind: Job\nspec: {template: {}}\n"
    with pytest.raises(InputError, match="f:1: this Job is for Kubernetes: give it to kubectl, with `schedulerName"):
        convert(job)
    assert "it is 'Job', so give it to kubectl" in convert(f"{job}---\n{PYTORCH}").notes
