"""Microsoft's Philly trace (Jeon et al., ATC 2019), as a CSV of jobs. It has no speedup curves and no nodes."""

from collections import Counter
from math import ceil

from paceline.events.errors import InputError
from paceline.events.fields import suggestion
from paceline.events.limits import MAX_SCENARIO_NODES
from paceline.files import Source
from paceline.importers import training
from paceline.importers.moments import read_moments
from paceline.importers.table import Row, find_header
from paceline.importers.trace import Importer, Options, Trace

GPUS_PER_NODE = 8
MEAN_LOAD = 0.7

_COLUMNS = ("timestamp", "duration", "num_gpus")


def _of_cluster(rows: list[Row], cluster: str) -> list[Row]:
    if chosen := [row for row in rows if row.text("cluster") == cluster]:
        return chosen
    known = sorted({row.text("cluster") for row in rows} - {""})
    hint = suggestion(cluster, known) or f" The trace has: {', '.join(known[:20]) or 'none'}."
    raise InputError(f"--cluster: no job is in the cluster {cluster}.{hint}")


def _enough_nodes(steps: list[training.Manifest], work: float, span: float) -> int:
    largest = max((step["submit"]["instances"] for step in steps), default=1)
    return min(MAX_SCENARIO_NODES, ceil(max(largest, work / (span or 1) / MEAN_LOAD) / GPUS_PER_NODE))


def _convert(sources: list[Source], options: Options) -> Trace:
    rows = [row for source in sources for row in training.rows_of(source, _COLUMNS)]
    rows = _of_cluster(rows, options.cluster) if options.cluster else rows
    moments = read_moments(rows, "timestamp")
    first, work, span = min(moments, default=0), 0.0, 0.0
    notes: Counter[str] = Counter()
    steps = []
    for number, (row, moment) in enumerate(zip(rows, moments, strict=True)):
        duration = row.number("duration")
        if not duration or not row.whole("num_gpus"):
            notes["Jobs dropped because they used no GPU time"] += 1
            continue
        at, size = round(moment - first, 6), training.size_of(row, "num_gpus")
        job = {"name": f"job-{number}", "instances": size}
        steps.append(training.submission(row, at, job, {"work": round(duration * size, 6)}, {}, options))
        work, span = work + duration * size, max(span, at + duration)
    nodes = options.nodes or _enough_nodes(steps, work, span)
    return Trace(training.scenario(steps, nodes, GPUS_PER_NODE, resize_cost=0), notes)


PHILLY = Importer(
    name="the Philly trace",
    recognises=lambda source: bool(find_header(source, (*_COLUMNS, "gpu_time", "cluster"))),
    convert=_convert,
    options=(*training.OPTIONS, "cluster"),
)
