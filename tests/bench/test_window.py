import numpy as np
import pytest

from syncscope.timing.trial import Trial
from syncscope.timing.window import Window, choose_window, has_shown_its_rhythm, period_of, rhythm_of


def stopped(times, compiled=()):
    return Trial(step_ms=list(times), compiled=list(compiled), was_stopped=True)


def noisy(times, spread=0.05):
    return np.array(times, float) * np.random.default_rng(0).lognormal(0, spread, len(times))


@pytest.mark.parametrize(
    ("times", "period"),
    [
        ([10] * 300, 1),
        (np.linspace(10, 30, 300), 1),
        ([10] * 100 + [900] + [10] * 199, 1),
        ([10, 20] * 100, 2),
        (([8] * 15 + [40]) * 20, 16),
        (([10] * 99 + [500]) * 3, 100),
        ((([10] * 9 + [15]) * 4 + [10] * 9 + [300]) * 6, 50),  # Logs, and evaluates less often
        (list(range(10, 42)) * 6, 32),  # A cache that grows with each token
    ],
)
def test_the_period(times, period):
    assert period_of(noisy(times)) == period


def test_a_slow_start_is_left_out():
    trial = stopped(noisy([60] * 32 + [15] * 200))
    assert 32 <= rhythm_of(trial).skip < 60
    assert rhythm_of(trial).mean_ms == pytest.approx(15, rel=0.02)
    assert not has_shown_its_rhythm(stopped(trial.step_ms[:120]), 3)
    assert has_shown_its_rhythm(stopped([*trial.step_ms, *[15] * 50]), 3)


def test_both_versions_skip_the_later_compilation_of_either():
    compiled = stopped([5] * 30 + [9000] + [5] * 700, compiled=[30])
    assert choose_window([stopped([15] * 200), compiled], 1, None) == Window(35, 100, 1)


def test_a_first_run_waits_for_a_stall_to_come_back():
    period = [10] * 199 + [1000]
    assert not has_shown_its_rhythm(stopped(period + [10] * 50), 3)
    assert has_shown_its_rhythm(stopped(period * 3), 3)
    assert has_shown_its_rhythm(stopped(period + [10] * 1000), 3)


def test_whole_periods_of_both_versions_are_timed():
    before, after = stopped(([10] * 19 + [200]) * 20), stopped(([10] * 49 + [200]) * 8)
    assert choose_window([before, after], 0.5, None) == Window(5, 100, 100)
    assert choose_window([before, after], 0.5, 250).count == 300


def test_a_stall_that_never_comes_back_is_warm_up():
    assert choose_window([stopped([10] * 40 + [800] + [10] * 1200), stopped([10] * 300)], 1, None).skip == 41


def test_stalls_with_no_period_are_timed_over_a_long_stretch():
    times = np.full(1000, 10.0)
    times[[130, 410, 520, 900]] = 600
    assert choose_window([stopped(times), stopped([10] * 1000)], 1, None).end == 1000


@pytest.mark.parametrize("steps", [3, 4, 9, 40])
def test_a_short_script_gives_what_it_has(steps):
    window = choose_window([Trial(step_ms=[5.0] * steps)] * 2, 1, 1000)
    assert (window.skip, window.end) == (min(5, steps // 2), steps)
