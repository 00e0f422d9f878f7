"""The workloads of Qiao et al., "Pollux", OSDI 2021, joined with a table of how their jobs scale."""

from collections import Counter

from paceline.events.fields import suggestion
from paceline.files import Source
from paceline.importers import training
from paceline.importers.table import Row, find_header, unique
from paceline.importers.trace import Importer, Options, Trace

NODES, GPUS_PER_NODE, RESIZE_COST = 16, 4, 30

_JOB_COLUMNS = ("name", "time", "application", "num_replicas", "batch_size")
_SCALING_COLUMNS = ("application", "batch_size", "gpus", "runtime_packed_s", "speedup_packed", "speedup_spread")


def _kind(row: Row) -> str:
    return f"{row.text('application').lower()} with batch size {row.whole('batch_size')}"


def _convert(sources: list[Source], options: Options) -> Trace:
    jobs, scaling = training.jobs_and_speeds(sources, _SCALING_COLUMNS, "scaling.csv")
    kinds = training.by_size(training.rows_of(scaling, _SCALING_COLUMNS), _kind)
    notes: Counter[str] = Counter()
    steps = []
    for row in unique(training.rows_of(jobs, _JOB_COLUMNS), "name"):
        if (sizes := kinds.get(_kind(row))) is None:
            raise row.error(f"{_kind(row)} is not in {scaling.name}.{suggestion(_kind(row), kinds)}")
        asked, most = training.size_of(row, "num_replicas"), max(sizes)
        notes["Jobs that asked for more GPUs than their curve covers, and ask for its last size"] += asked > most
        job = {"name": row.text("name"), "instances": min(asked, most), "min_instances": 1, "max_instances": most}
        packed, spread = (
            {str(size): speeds.positive(column) for size, speeds in sizes.items()}
            for column in ("speedup_packed", "speedup_spread")
        )
        hints = {"work": sizes[1].positive("runtime_packed_s"), "speedup": packed}
        steps.append(training.submission(row, row.number("time"), job, hints, {"spread_speedup": spread}, options))
    return Trace(training.scenario(steps, options.nodes or NODES, GPUS_PER_NODE, RESIZE_COST), +notes)


POLLUX = Importer(
    name="a Pollux workload",
    recognises=lambda source: bool(find_header(source, _JOB_COLUMNS) or find_header(source, _SCALING_COLUMNS)),
    convert=_convert,
    options=training.OPTIONS,
)
