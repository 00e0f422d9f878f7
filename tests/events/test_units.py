import random

import pytest

from paceline.events import units
from paceline.events.errors import InputError
from paceline.events.specs import DAY, HOUR, MINUTE, SECOND

GI = 1 << 30


@pytest.mark.parametrize(
    ("resource", "written", "amount"),
    [
        ("cpu", 2, 2000),
        ("cpu", "500m", 500),
        ("cpu", "0.50", 500),
        ("cpu", 0.1 + 0.2, 300),
        ("cpu", "1e3", 1_000_000),
        ("memory", "512Mi", 512 << 20),
        ("memory", "2G", 2_000_000_000),
        ("memory", "2 GB", 2_000_000_000),
        ("memory", "1.5GiB", 3 << 29),
        ("memory", "1.1Gi", 1_181_116_007),
        ("memory", 1 << 20, 1 << 20),
        ("disk", "1Ti", 1 << 40),
        ("gpu", 0.25, 250),
        ("gpu", 63, 63_000),
        ("licenses", 2.0, 2),
    ],
)
def test_amounts(resource, written, amount):
    assert units.parse_amount(resource, written) == amount


def test_every_thousandth_of_a_core_is_exact():
    assert [units.parse_amount("cpu", n / 1000) for n in range(5000)] == list(range(5000))


@pytest.mark.parametrize(
    ("resource", "written", "cause"),
    [
        ("cpu", True, "must be cores"),
        ("cpu", float("nan"), "must be cores"),
        ("cpu", float("inf"), "must be cores"),
        ("cpu", "2Gi", "must be cores"),
        ("cpu", "0,5", "must be cores"),
        ("cpu", -1, "negative"),
        ("cpu", 0.0004, "finest step"),
        ("cpu", 1.0005, "finest step"),
        ("cpu", "1e999", "more than any cluster"),
        pytest.param("cpu", 10**5000, "huge number", id="huge"),
        ("memory", 512, r"512 bytes, too little to run anything. Did you mean 512Mi\?"),
        ("memory", "512m", "Did you mean 512Mi"),
        ("memory", "4Ki", "Did you mean 4Gi"),
        ("memory", "1Pi", "limit for one node is 128Ti"),
        ("gpu", 1.5, "whole devices"),
        ("gpu", 64, "limit for one node is 63"),
        ("licenses", 0.5, "whole count"),
    ],
)
def test_refused_amounts(resource, written, cause):
    with pytest.raises(InputError, match=cause):
        units.parse_amount(resource, written)


@pytest.mark.parametrize(
    ("written", "duration"),
    [
        (0, 0),
        (1.1, 1_100_000),
        ("90", 90 * SECOND),
        ("5m", 5 * MINUTE),
        ("1h30m", 90 * MINUTE),
        ("1.5 days", 36 * HOUR),
        ("250ms", 250_000),
        (1 / 3, 333_333),
    ],
)
def test_durations(written, duration):
    assert units.parse_duration(written) == duration


@pytest.mark.parametrize("written", [True, -1, "", "1:30", "5M", "1h30", "soon", 1e300, 10**12, float("nan"), [1]])
def test_refused_durations(written):
    with pytest.raises(InputError):
        units.parse_duration(written)


def test_what_is_written_reads_back():
    chance = random.Random(1)
    for _ in range(500):
        n = chance.randrange(1, 1000) * chance.choice([1, 1000, 1024, 60_000_000])
        assert units.parse_total("cpu", units.manifest_amount("cpu", n)) == n
        assert units.parse_total("disk", units.manifest_amount("disk", n << 20)) == n << 20
        assert units.parse_duration(units.manifest_duration(n)) == n


def test_shown_to_people():
    assert units.show_resources({"gpu": 250, "memory": 4 * GI, "cpu": 2000}) == "2 cpu, 4Gi memory, 0.25 gpu"
    assert units.show_resources({}) == "nothing"
    sizes = [0, 2 * 10**9, 16_750_372_454, 1536 << 20]
    assert [units.show_amount("memory", size) for size in sizes] == ["0", "2G", "15.6Gi", "1.5Gi"]
    durations = [0, 250_000, 1_550_000, 4 * MINUTE, 125 * MINUTE + SECOND, 3 * DAY]
    assert list(map(units.show_duration, durations)) == ["0s", "250ms", "1.5s", "4m", "2h5m", "3d"]


def test_whole_amounts_are_json_integers():
    assert repr(units.json_resources({"cpu": 2000, "gpu": 500, "disk": GI})) == repr({"cpu": 2, "gpu": 0.5, "disk": GI})
