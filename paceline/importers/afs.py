"""The traces of Hwang et al., "Elastic Resource Sharing for Distributed Deep Learning", NSDI 2021."""

from collections import Counter

from paceline.events.fields import suggestion
from paceline.events.specs import SECOND
from paceline.files import Source
from paceline.importers import training
from paceline.importers.table import find_header
from paceline.importers.trace import Importer, Options, Trace

NODES, GPUS_PER_NODE = 16, 4

_JOB_COLUMNS = ("arrival_s", "model", "requested_gpus", "iterations")
_SPEED_COLUMNS = ("model", "gpus", "time_per_iter_us")


def _convert(sources: list[Source], options: Options) -> Trace:
    jobs, speeds = training.jobs_and_speeds(sources, _SPEED_COLUMNS, "model_speed.csv")
    models = {
        model: {size: row.positive("time_per_iter_us") for size, row in sizes.items()}
        for model, sizes in training.by_size(
            training.rows_of(speeds, _SPEED_COLUMNS), lambda row: row.text("model")
        ).items()
    }
    notes: Counter[str] = Counter()
    steps = []
    for number, row in enumerate(training.rows_of(jobs, _JOB_COLUMNS)):
        if (times := models.get(model := row.text("model"))) is None:
            raise row.error(f"the model {model or '(empty)'} is not in {speeds.name}.{suggestion(model, models)}")
        asked, most = training.size_of(row, "requested_gpus"), max(times)
        notes["Jobs that asked for more GPUs than their curve covers, and ask for its last size"] += asked > most
        job = {"name": f"job-{number}", "instances": min(asked, most), "min_instances": 1, "max_instances": most}
        hints = {
            "work": round(row.positive("iterations") * times[1] / SECOND, 6),
            "speedup": {str(size): round(times[1] / time, 6) for size, time in times.items()},
        }
        steps.append(training.submission(row, row.number("arrival_s"), job, hints, {}, options))
    return Trace(training.scenario(steps, options.nodes or NODES, GPUS_PER_NODE, resize_cost=0), +notes)


AFS = Importer(
    name="an AFS trace",
    recognises=lambda source: bool(find_header(source, _JOB_COLUMNS) or find_header(source, _SPEED_COLUMNS)),
    convert=_convert,
    options=training.OPTIONS,
)
