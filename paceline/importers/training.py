"""What the importers of training traces share."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from paceline.events.errors import InputError
from paceline.events.fields import Reader, read_at, read_keys
from paceline.events.manifests import training, values
from paceline.events.units import parse_duration
from paceline.files import Source, read_source
from paceline.importers.table import Row, find_header, read_rows
from paceline.importers.trace import Options

Manifest = dict[str, Any]

OPTIONS = ("policy", "nodes", "no_hints")
_CHECKS: dict[str, Reader[Any]] = {"name": values.name, "time": parse_duration, "work": values.positive_duration}


def rows_of(source: Source, columns: Collection[str]) -> list[Row]:
    header = find_header(source, columns)
    if header is None:
        raise source.error(1, f"the columns {', '.join(columns)} are missing.")
    return read_rows(source, header, columns)


def jobs_and_speeds(sources: list[Source], speed_columns: Collection[str], speeds_name: str) -> tuple[Source, Source]:
    """A list of jobs and its table of speeds. Unless given, the table is beside the list or one folder up."""
    speeds = [source for source in sources if find_header(source, speed_columns)]
    jobs = [source for source in sources if source not in speeds]
    if not jobs:
        raise InputError(f"{speeds[0].name} holds only speeds. Give a list of jobs too.")
    for others in (jobs[1:], speeds[1:]):
        if others:
            raise InputError(f"{others[0].name}: import one list of jobs at a time, with one table of speeds.")
    if speeds:
        return jobs[0], speeds[0]
    for folder in Path(jobs[0].name).absolute().parents[:2]:
        if (folder / speeds_name).is_file():
            return jobs[0], read_source(folder / speeds_name, strict=False)
    raise InputError(f"{jobs[0].name}: the jobs' speeds are in {speeds_name}, which is not beside it. Give that too.")


def by_size(rows: Iterable[Row], kind_of: Callable[[Row], str]) -> dict[str, dict[int, Row]]:
    """The rows of a table of speeds, by kind of job and then by ascending number of GPUs."""
    kinds: defaultdict[str, dict[int, Row]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: row.whole("gpus")):
        earlier = kinds[kind_of(row)].setdefault(size_of(row, "gpus"), row)
        if earlier is not row:
            raise row.error(f"{kind_of(row)} on {row.whole('gpus')} GPUs is listed already, at line {earlier.line}.")
    for kind, sizes in kinds.items():
        if 1 not in sizes:
            raise next(iter(sizes.values())).error(f"{kind} has no row for 1 GPU, which gives its work.")
    return dict(kinds)


def size_of(row: Row, column: str) -> int:
    size = row.whole(column)
    row.check(partial(read_at, column, training.size), size)
    return size


def submission(row: Row, at: float, job: Manifest, known: Manifest, hidden: Manifest, options: Options) -> Manifest:
    """A step for a job of one GPU to an instance. `known` are its hints, unless those are withheld."""
    row.check(lambda fields: read_keys(fields, _CHECKS), {"name": job["name"], "time": at, "work": known["work"]})
    job = {"name": job["name"], "type": "training", **job, "resources": {"gpu": 1}}
    if options.no_hints:
        job["simulate"] = known | hidden
    else:
        job |= {"training": known, "simulate": hidden} if hidden else {"training": known}
    return {"at": at if at % 1 else int(at), "submit": job}


def scenario(steps: list[Manifest], nodes: int, gpus: int, resize_cost: int) -> Manifest:
    return {
        "settings": {"resize_cost": resize_cost},
        "nodes": [{"name": "node", "count": nodes, "resources": {"gpu": gpus}}],
        "timeline": sorted(steps, key=lambda step: step["at"]),
    }
