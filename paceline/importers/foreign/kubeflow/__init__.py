"""Kubeflow's MPIJob, PyTorchJob and TFJob. An elastic one becomes a training job, and any other a gang."""

from collections.abc import Mapping

from paceline.importers.foreign.kubeflow.jobs import convert_job
from paceline.importers.foreign.kubeflow.roles import KINDS
from paceline.importers.foreign.result import Format

_REASONS = {
    "volume": "a task mounts nothing from outside, so put its data in the image",
    "namespace": "jobs are in pools",
    "cleanpodpolicy": "all of a job's instances stop when it ends",
    "ttlseconds": "an ended job stays in the journal",
    "imagepull": "an image is pulled if the node lacks it, with the runtime's own logins",
    "securitycontext": "tasks run as the agent says",
    "priorityclass": "give the job a `priority`",
    "initcontainers": "an instance is one container",
    "metrics": "the pool's policy sizes the job",
    "rdzv": "the agent sets up the rendezvous",
    "ports": "tasks share the node's network, and are told their peers' ports",
    "suspend": "the job starts as soon as it is applied",
    "envfrom": "list the variables in `env` or `secrets`",
}

JOB = Format(convert=lambda root, target: [convert_job(root)], reasons=_REASONS)


def format_of(top: Mapping[str, object]) -> Format | None:
    kind = top.get("kind")
    return JOB if isinstance(kind, str) and kind.strip().lower() in map(str.lower, KINDS) else None
