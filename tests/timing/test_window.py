import numpy as np
import pytest

from syncscope.timing.window import Window, choose_window, has_shown_its_rhythm, period_of, rhythm_of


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
    times = list(noisy([60] * 32 + [15] * 200))
    assert 32 <= rhythm_of(times, 0).skip < 60
    assert not has_shown_its_rhythm(times[:120], 0, 3)
    assert has_shown_its_rhythm(times + [15] * 50, 0, 3)


@pytest.mark.parametrize(("steps", "has_shown"), [(104, False), (105, True)])
def test_steps_known_to_be_unsteady_do_not_count(steps, has_shown):
    assert has_shown_its_rhythm([10] * steps, 5, 1) == has_shown


def test_both_versions_skip_the_later_compilation_of_either():
    assert choose_window([[15] * 200, [5] * 30 + [9000] + [5] * 169], 35) == Window(35, 165, 1)


def test_timing_waits_for_a_stall_to_come_back():
    period = [10] * 199 + [1000]
    assert not has_shown_its_rhythm(period + [10] * 50, 0, 3)
    assert has_shown_its_rhythm(period * 3, 0, 3)
    assert has_shown_its_rhythm(period + [10] * 1000, 0, 3)


def test_whole_periods_of_both_versions_are_timed():
    before, after = ([10] * 19 + [200]) * 19, ([10] * 49 + [200]) * 8
    assert choose_window([before, after], 5) == Window(5, 300, 100)


@pytest.mark.parametrize(("stall", "window"), [(40, Window(41, 259, 1)), (250, Window(0, 250, 1))])
def test_a_stall_that_never_comes_back_is_left_out(stall, window):
    times = [10] * stall + [800] + [10] * (299 - stall)
    assert choose_window([times, [10] * 300], 0) == window
    assert choose_window([times, [10] * 300], 0, least=300) == Window(0, 300, 1)


def test_stalls_with_no_period_are_timed_over_a_long_stretch():
    times = np.full(1000, 10.0)
    times[[130, 410, 520, 900]] = 600
    assert choose_window([times, [10] * 1000], 0) == Window(0, 1000, 1)


@pytest.mark.parametrize("steps", [3, 4, 8])
def test_a_short_script_gives_what_it_has(steps):
    assert choose_window([[5.0] * steps] * 2, 5, 1000) == Window(steps - 3, 3, 1)
