import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paceline.events.decisions import Measurement
from paceline.events.specs import MINUTE, SECOND, Training
from paceline.processors.core.training.speed_model import DEFAULT_WORK, estimate, measure
from paceline.projections.state import TrainingStatus

UNHINTED = Training(max_instances=8)
HINTED = Training(max_instances=8, work=1000 * SECOND, sizes=(1, 4), speedups=(1.0, 4.0))


def ran(size, seconds_for_all, split=False):
    return Measurement(size, split, MINUTE, 60 / seconds_for_all)


def test_hints_are_straight_between_points_and_level_past_the_last():
    found = estimate(HINTED, [])
    assert found.packed.tolist() == [0, 1, 2, 3, 4, 4, 4, 4, 4]
    assert (found.remaining(0.25), found.split[4], found.is_guess) == (750, pytest.approx(3.2), False)


def test_with_nothing_known_a_job_never_seems_about_to_finish():
    found = estimate(UNHINTED, [])
    assert (found.is_guess, found.remaining(0.99), found.remaining(3)) == (True, DEFAULT_WORK, 3 * DEFAULT_WORK)


def test_two_sizes_give_amdahls_law_for_the_rest():
    truth = [size / (1 + 0.2 * (size - 1)) for size in range(9)]
    found = estimate(UNHINTED, [ran(size, 5000 / truth[size]) for size in (2, 6)])
    assert (found.work, found.packed.tolist()) == (pytest.approx(5000), pytest.approx(truth))


def test_measurements_overrule_hints_unless_they_agree():
    assert estimate(HINTED, [ran(4, 252)]).packed.tolist() == estimate(HINTED, []).packed.tolist()
    found = estimate(HINTED, [ran(1, 9000), ran(4, 6000)])
    assert (found.work, found.packed[4]) == pytest.approx((9000, 1.5))


def test_a_slow_split_is_blamed_on_the_split():
    found = estimate(HINTED, [ran(4, 500, split=True)])
    assert (found.work, found.packed[4], found.split[4]) == pytest.approx((1000, 4, 2))


@settings(max_examples=150, deadline=None)
@given(
    hints=st.sampled_from([UNHINTED, HINTED, Training(max_instances=8, sizes=(2, 8), speedups=(0.0, 3.0))]),
    costs=st.dictionaries(st.tuples(st.integers(1, 12), st.booleans()), st.floats(1, 1e9), min_size=1, max_size=6),
)
def test_any_measurements_give_a_finite_estimate_that_passes_through_them(hints, costs):
    found = estimate(hints, [ran(size, cost, split) for (size, split), cost in costs.items()])
    assert np.isfinite([found.work, *found.packed, *found.split]).all()
    for (size, split), cost in costs.items():
        if size <= hints.max_instances:
            assert found.rate(size, split) == pytest.approx(1 / cost, rel=0.021)


def pace(**fields):
    return TrainingStatus(**{"size": 2, "resized": 0, "reported": 0.25, "reported_at": MINUTE, **fields})


@pytest.mark.parametrize("fraction", [math.nan, math.inf, -0.5, 0.1, 0.25, 1.5])
def test_a_report_that_is_garbage_or_no_advance_is_ignored(fraction):
    assert measure(1, pace(), fraction, 2 * MINUTE, 0) is None


@pytest.mark.parametrize("fields", [{"resized": MINUTE + 1}, {"resized": 31 * SECOND}, {"reported": 0.0}])
def test_speed_is_not_measured_across_a_start_or_a_resize(fields):
    event = measure(1, pace(**fields), 0.5, 2 * MINUTE, resize_cost=30 * SECOND)
    assert (event.progress, event.measurement) == (0.5, None)


def test_a_measurement_adds_to_the_earlier_one_of_its_size():
    earlier = [Measurement(2, False, MINUTE, 0.125), Measurement(2, True, MINUTE, 0.01)]
    event = measure(1, pace(measurements=earlier), 0.5, 2 * MINUTE, resize_cost=30 * SECOND)
    assert event.measurement == Measurement(2, False, 2 * MINUTE, 0.375)
