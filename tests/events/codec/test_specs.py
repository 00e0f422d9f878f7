"""The shortcut for events that end in a job spec writes and reads plain Avro."""

import io
from random import Random

import fastavro
import msgspec
import pytest

from paceline import schemas
from paceline.events.codec import records as codec
from paceline.events.codec.specs import LARGEST_REMEMBERED, ends_in_spec
from paceline.events.decisions import JobAccepted, Measurement
from paceline.events.inputs import SubmitJob
from paceline.events.manifests import parse_job
from tests.support.workloads import batch_job, long_running_job, training_job


def events(seed):
    rng = Random(seed)
    manifest = rng.choice([batch_job, long_running_job, training_job])(rng) | {"command": ["echo", "é"]}
    manifest.pop("simulate", None)
    manifest["env"] = {"PAD": "x" * rng.choice([0, LARGEST_REMEMBERED])}
    for name in ("first", "second-of-its-shape"):
        spec = parse_job(manifest | {"name": name})
        yield SubmitJob(id=name, spec=spec)
        lessons = [Measurement(2, False, 10, 0.5)] * rng.randrange(2)
        yield JobAccepted(job=seed, owner="o", principal="p", request=name, after=[1], lessons=lessons, spec=spec)


@pytest.mark.parametrize("seed", range(25))
def test_the_bytes_are_those_that_fastavro_gives_for_the_whole_schema(seed):
    for event in events(seed):
        schema, plain = schemas.event_schemas()[type(event).__name__][-1], io.BytesIO()
        assert ends_in_spec(schema)
        fastavro.schemaless_writer(plain, schema, msgspec.json.decode(msgspec.json.encode(event)))
        assert codec.encode(event) == codec.header_of(schema) + plain.getvalue()
        assert codec.decode(codec.encode(event)) == event


def test_a_record_that_is_cut_or_padded_is_refused():
    whole = codec.encode(next(events(0)))
    for damaged in (*(whole[:size] for size in range(len(whole) - 60, len(whole))), whole + b"\0"):
        with pytest.raises(codec.DecodeError):
            codec.decode(damaged)
