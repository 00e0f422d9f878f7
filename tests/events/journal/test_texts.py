"""What may hold a secret is only in a round's texts. The chain holds without them, and still catches a change."""

import json

import pytest
from msgspec.structs import replace

from paceline.events import decisions as d
from paceline.events.codec import records as codec
from paceline.events.inputs import Input, RunsExited
from paceline.events.journal import JournalError, Position
from paceline.events.journal.compression import decompress
from paceline.events.journal.writer import Chain
from paceline.events.requests import parse_request
from tests.support.bench import Bench
from tests.support.journals import body_of, read_entries, resealed, seal

SECRET = "hunter2"
PROGRAM = {"command": ["login", SECRET], "env": {SECRET: SECRET}}
PROBE = {"exec": {"command": [SECRET]}}
MANIFESTS = [
    {"name": "plain", "args": [SECRET], **PROGRAM},
    {"name": "plain", "args": [SECRET, "again"], **PROGRAM},
    {"generate_name": "made-", "command": f"echo {SECRET}"},
    {"name": "grouped", "groups": [{"name": "a", **PROGRAM}, {"name": "b", "command": "true"}]},
    {"name": "web", "type": "service", "readiness_probe": PROBE, "liveness_probe": PROBE, **PROGRAM},
    {"name": "web", "type": "service", "overrides": [{"instances": [0], **PROGRAM}], **PROGRAM},
    {"name": "invalid", "command": "true", "env": {f"{SECRET}=": "x"}},
]


@pytest.fixture
def story():
    """The entries, the rounds that they hold, and the requests' digests."""
    bench, chain = Bench([{"name": "n", "resources": {"cpu": 64}}]), Chain(Position(), "cell", engine="test")
    raw = [json.dumps({"id": f"r{n}", "apply": {"kind": "Job"} | each}).encode() for n, each in enumerate(MANIFESTS)]
    requests = [*map(parse_request, raw), parse_request(raw[0]), parse_request(json.dumps(SECRET).encode())]
    report = RunsExited(runs=[1, 2], causes=["unstartable", "exited"], exit_codes=[-1, 0], messages=[SECRET, ""])
    rounds = [(events, bench.round(*events)) for events in (requests, [report])]
    entries = [entry for events, made in rounds for entry in seal(chain, *made, inputs=list(map(Input, events)))]
    return entries, rounds, [each.digest for each in requests]


def test_no_secret_and_no_digest_of_one_is_outside_the_texts(story):
    entries, rounds, digests = story
    assert [([each.event for each in whole.inputs], whole.decisions) for whole in read_entries(entries)] == rounds
    quoting = {type(event) for _, made in rounds for event in made if SECRET in repr(event)}
    assert quoting >= {d.JobAccepted, d.JobUpdated, d.Answered, d.RunsEnded, d.JobEnded}
    for entry in map(codec.decode, entries):
        covered = codec.encode(replace(entry, body=decompress(entry.body), texts=b""))
        assert SECRET.encode() in decompress(entry.texts)
        assert [each for each in (SECRET, *digests) if each.encode() in covered] == []


def test_each_job_has_a_text_of_its_own_under_a_key_of_its_own():
    request = Bench.submission(name="a")
    requests = [Input(replace(request, id=name, spec=replace(request.spec, name=name))) for name in "ab"]
    entries = [seal(Chain(Position(), "cell", engine="test"), inputs=requests)[0] for _ in range(2)]
    digests = b"".join(body_of(entry).digests for entry in entries)
    assert len({digests[start : start + 16] for start in range(0, 64, 16)}) == 4


def test_the_chain_holds_without_the_texts(story):
    entries, *_ = story
    emptied = [resealed(entry, texts=b"") for entry in entries]
    hashes = [whole.position.hash for whole in read_entries(entries)]
    assert [whole.position.hash for whole in read_entries(emptied, only=[d.RunsPlaced])] == hashes


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: lines.replace(SECRET.encode(), b"hunter3", 1),
        lambda lines: b"".join(reversed(lines.splitlines(keepends=True))),
        lambda lines: b"\n" + lines.partition(b"\n")[2],
        lambda lines: lines + b"{}\n",
        lambda lines: lines + b" ",
        lambda lines: b"",
    ],
)
def test_a_changed_text_is_caught_though_the_hash_was_recomputed(story, change):
    entries, *_ = story
    forged = resealed(entries[0], texts=change(decompress(codec.decode(entries[0]).texts)))
    with pytest.raises(JournalError, match="entry 1 cannot be decoded: it holds a text that does not match its digest"):
        read_entries([forged, *entries[1:]])
