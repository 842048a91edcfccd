import math
import random

import pytest

from syncscope.timing.interval import estimate


def test_three_rounds_give_students_interval():
    found = estimate([20, 22, 24.2], [10, 10, 10])
    assert found.speedup == pytest.approx(2.2)
    assert found.margin == pytest.approx(math.hypot(6.965 * math.log(1.1) / math.sqrt(3), 0.01))


def test_one_round_has_no_interval():
    found = estimate([30], [10])
    assert (found.speedup, found.range, found.is_narrow(0.5)) == (pytest.approx(3), None, False)


def test_drift_cancels_and_one_disturbed_process_does_not_decide():
    before = [10, 12, 14, 16, 18, 20, 22, 24]
    found = estimate(before, [5, 6, 70, 8, 9, 10, 11, 12])
    assert found.range == pytest.approx((1.98, 2.02), abs=0.001)


def test_runs_that_took_turns_are_not_paired():
    found = estimate([20, 22, 24.2], [10, 11, 12.1])
    assert found.margin == pytest.approx(math.hypot(3.747 * math.log(1.1) * math.sqrt(2 / 3), 0.01))


@pytest.mark.parametrize(
    ("before", "is_narrow"),
    [
        ([10.3] * 2, False),
        ([10.3] * 3, True),
        ([10.24, 10.3, 10.36], True),
        ([10.2, 10.3, 10.4], False),
        ([39.2, 40, 40.8], True),  # A large gain need not be known as closely.
        ([39, 40, 41], False),
    ],
)
def test_when_an_interval_is_narrow(before, is_narrow):
    assert estimate(before, [10] * len(before)).is_narrow(0.03) == is_narrow


@pytest.mark.parametrize(("spread", "slowdown"), [(0.03, 1), (0.05, 1), (0.05, 1.1), (0.1, 0.5)])
def test_the_interval_holds_the_truth_19_times_in_20_though_it_stops_when_narrow(spread, slowdown):
    noise, misses, trials = random.Random(0), 0, 600
    for _ in range(trials):
        before, after = [], []
        for _ in range(14):
            before.append(noise.lognormvariate(0, spread))
            after.append(noise.lognormvariate(0, spread) * slowdown)
            if (found := estimate(before, after)).is_narrow(0.03):
                break
        misses += not found.range[0] <= 1 / slowdown <= found.range[1]
    assert misses / trials < 0.06
