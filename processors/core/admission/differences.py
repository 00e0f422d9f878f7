"""What an update changed, as lines for its answer."""

from collections.abc import Mapping

from paceline.events.manifests.writing import job_manifest
from paceline.events.specs import JobSpec

LONGEST_VALUE = 200


def changed_values(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return [f"{key}: {_show(before.get(key))} -> {_show(after.get(key))}" for key in _changed(before, after)]


def changed_job_keys(before: JobSpec, after: JobSpec) -> list[str]:
    """The keys alone, since an answer is seen by more people than a job's manifest."""
    return _changed(job_manifest(before), job_manifest(after))


def _changed(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return [key for key in {**before, **after} if before.get(key) != after.get(key)]


def _show(value: object) -> str:
    shown = "unset" if value is None else str(value).lower() if isinstance(value, bool) else str(value).replace("'", "")
    return shown if len(shown) <= LONGEST_VALUE else shown[:LONGEST_VALUE] + "..."
