import json
import random

import pytest

from paceline.events.codec import records as codec
from paceline.events.inputs import BadRequest, CancelJob, Configure, DeletePool, ScaleJob, SetPool, SubmitJob
from paceline.events.limits import MAX_REASON, MAX_REQUEST_BYTES
from paceline.events.requests import parse_request
from tests.events.test_manifests import EVERY_JOB_KEY
from tests.support.avro_requests import encode_avro_request

JOB = {"kind": "Job", "name": "etl", "command": ["true"], "resources": {"cpu": 1}}


def parse(request):
    return parse_request(json.dumps(request).encode())


@pytest.mark.parametrize(
    ("action", "kind"),
    [
        ({"apply": EVERY_JOB_KEY}, SubmitJob),
        ({"apply": {"kind": "Pool", "name": "/a", "share": 0.5}}, SetPool),
        ({"apply": {"kind": "Settings", "preemption": False}}, Configure),
        ({"configure": {"preempt_after": "5s"}}, Configure),
        ({"cancel": "etl@4"}, CancelJob),
        ({"scale": {"job": "etl", "instances": 0}}, ScaleJob),
        ({"delete_pool": "/a"}, DeletePool),
        ({"apply": JOB | {"retries": -1}}, BadRequest),
    ],
)
def test_json_and_avro_give_the_same_request(action, kind):
    request = {"id": "order-81", "owner": "billing", **action}
    event = parse(request)
    assert (type(event), event.id, event.owner) == (kind, "order-81", "billing")
    assert parse_request(encode_avro_request(request)) == event


def test_avro_may_carry_a_manifest_as_json_text():
    assert parse_request(encode_avro_request({"apply": json.dumps(JOB)})) == parse({"apply": JOB})


def test_the_digest_follows_meaning_and_not_spelling():
    digest = parse({"apply": JOB | {"env": {"A": "1", "B": "2"}}}).digest
    respelled = {"env": {"B": 2, "A": 1}, **JOB, "resources": {"cpu": "1000m"}, "instances": 1}
    assert parse_request(json.dumps({"apply": respelled}, indent=2).encode()).digest == digest
    others = [{"apply": JOB}, {"apply": JOB, "owner": "x"}, {"apply": JOB | {"instances": 2}}, {"cancel": "etl"}]
    assert len({digest, *(parse(other).digest for other in others)}) == 5


def test_a_number_keeps_its_spelling_as_text():
    event = parse_request(b'{"apply": {"kind": "Job", "name": "j", "command": "x", "env": {"PYTHON": 3.10}}}')
    assert event.spec.env == {"PYTHON": "3.10"}


def test_an_invalid_job_keeps_its_id_and_name():
    event = parse({"id": "r", "apply": JOB | {"resources": {"memory": 512}}})
    assert (event.code, event.id, event.job) == ("invalid", "r", "etl")
    assert event.reason.startswith("apply.resources.memory is 512 bytes")


def test_one_that_is_cut_short_or_too_large_is_rejected_under_its_records_key():
    raw = json.dumps({"id": "r", "apply": JOB | {"env": {"A": "a" * MAX_REQUEST_BYTES}}}).encode()
    found = [parse_request(each, key) for each, key in ((raw, b"k"), (raw[:200], b"k\xff"), (raw[:200], None))]
    assert [(each.code, each.id) for each in found] == [("too_large", "k"), ("malformed", "k\ufffd"), ("malformed", "")]
    assert parse_request(b'{"cancel": "etl"}', b"k").id == ""


@pytest.mark.parametrize(
    ("raw", "code", "cause"),
    [
        (b"", "malformed", "not valid JSON"),
        (b"\xff\xfe", "malformed", "not UTF-8"),
        (b"[1]", "malformed", "must be a JSON object"),
        (b"[" * 100_000, "malformed", "nested too deeply"),
        (b'{"id": ' + b"9" * 100_000 + b"}", "malformed", "too many digits"),
        (b'{"cancel": "a", "cancel": "b"}', "malformed", "'cancel' appears twice"),
        (b"\xc3\x01" + bytes(20), "malformed", "fingerprint"),
        (encode_avro_request({"cancel": "etl"})[:-5], "malformed", "cut short"),
        (encode_avro_request({"cancel": "etl"}) + b"x", "malformed", "bytes follow"),
        (b'{"id": "a"}', "invalid", "exactly one"),
        (b'{"cancel": "a", "delete_pool": "/b"}', "invalid", "has cancel and delete_pool"),
        (b'{"cancle": "a"}', "invalid", "Did you mean cancel?"),
        (b'{"id": "\\ud800", "cancel": "a"}', "invalid", "U+D800"),
        (b'{"\\ud800' + b"k" * 9000 + b'": 1}', "invalid", "not a known key"),
        (b'{"scale": {"job": "a", "instances": NaN}}', "invalid", "scale.instances must be"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_garbage_becomes_a_rejection(raw, code, cause):
    event = parse_request(raw)
    assert event.code == code
    assert cause in event.reason
    assert len(event.reason.encode()) <= MAX_REASON


@pytest.mark.parametrize("encode", [lambda request: json.dumps(request).encode(), encode_avro_request])
def test_damaged_bytes_never_raise(encode):
    chance = random.Random(0)
    whole = encode({"id": "r", "apply": EVERY_JOB_KEY})
    kinds = set()
    for _ in range(2000):
        raw = bytearray(whole)
        at = chance.randrange(len(raw))
        raw[at : at + chance.randrange(3)] = chance.choice([chance.randbytes(chance.randrange(3)), b"\xfe" * 8 + b"\1"])
        event = parse_request(bytes(raw))
        assert codec.decode(codec.encode(event)) == event
        kinds.add(type(event))
    assert kinds == {SubmitJob, BadRequest}


def test_any_value_under_any_key_is_accepted_or_rejected():
    scalars = [None, True, -1, 0, 0.5, 1e300, 2**70, float("nan"), "", "x", "1e99", "\ud800", "\0", "a=b:c"]
    shapes = [
        *scalars,
        [],
        {},
        *([s] for s in scalars),
        *({"key": s} for s in scalars),
        *({str(s): 1} for s in scalars),
    ]
    for key in EVERY_JOB_KEY:
        for value in shapes:
            event = parse({"apply": JOB | {key: value}})
            assert codec.decode(codec.encode(event)) == event
