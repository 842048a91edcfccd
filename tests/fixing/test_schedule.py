"""Each decision from both sides. A change is a letter, and a world says what each set of letters does."""

import math
from itertools import product
from types import SimpleNamespace

import pytest

from syncscope.fixes.change import Change, Rung
from syncscope.fixing.schedule import Trial, decide

RUNGS = {"W": Rung.WHOLE_STEP, "M": Rung.MODEL_CALLS, "C": Rung.COMPILE, "B": Rung.COMPILED_STEP}


def changes_for(letters, costly="", unsafe="", predicted=None):
    return [
        Change(
            letter,
            [],
            gives_up="Rounding" * (letter in unsafe),
            rung=RUNGS.get(letter),
            may_cost=letter in costly,
            error_words=(f"by {letter}",),
            findings=[SimpleNamespace(predicted_speedup=predicted[letter])] if letter in (predicted or {}) else [],
        )
        for letter in letters
    ]


def letters_of(patch):
    return "".join(change.title for change in patch)


def gains(**each):
    return lambda letters: math.prod(each.get(letter, 1) for letter in letters)


def search(letters, world, fit=lambda patch: patch, most=math.inf, **kinds):
    """`world` gives a speedup, or an outcome."""
    changes, trials = changes_for(letters, **kinds), {}
    while (decision := decide(changes, trials, fit)).next and len(trials) < most:
        found = world(letters_of(decision.next))
        if isinstance(found, float | int):
            found = Trial("kept" if found > 1.02 else "no-gain", "", found, 1 / found)
        trials[decision.next] = found if isinstance(found, Trial) else Trial(found, f"It {found}.")
    dropped = {change.title: why.outcome for change, why in decision.dropped.items()}
    return SimpleNamespace(best=letters_of(decision.best), trials=list(map(letters_of, trials)), dropped=dropped)


def test_the_whole_plan_comes_first_and_is_a_patch_at_once():
    found = search("abCMW", lambda letters: 3, most=1)
    assert (found.trials, found.best) == (["Wab"], "Wab")


def test_changes_that_pay_only_together_stay_and_the_idle_one_goes():
    found = search("abc", lambda letters: 2 if "ab" in letters else 1)
    assert (found.best, found.dropped) == ("ab", {"c": "no-gain"})


@pytest.mark.parametrize(("gain", "best"), [(1.03, "b"), (1.06, "ab"), (0.8, "b")])
def test_a_change_stays_only_if_the_patch_is_slower_without_it(gain, best):
    assert search("ab", gains(a=gain, b=2)).best == best


def test_small_losses_do_not_add_up():
    assert search("abcd", gains(a=1.03, b=1.03, c=1.03, d=2)).best == "bcd"


@pytest.mark.parametrize(("speedup", "step_ms", "best"), [(2, 5, "b"), (2, 6, "ab"), (1.7, 5, "ab")])
def test_both_the_speedup_and_the_steps_time_must_hold(speedup, step_ms, best):
    world = {"ab": Trial("kept", "", 2, 5), "b": Trial("kept", "", speedup, step_ms), "a": 1}
    assert search("ab", world.get).best == best


def test_those_with_no_predicted_gain_go_in_one_trial_and_are_halved_if_that_loses():
    predicted = {"a": 1.5, "b": 1, "c": 1, "d": 1.01}
    assert search("abcd", gains(a=2), predicted=predicted).trials == ["abcd", "a"]
    assert search("abcd", gains(a=2, d=1.3), predicted=predicted).best == "ad"


def test_a_sound_plan_with_no_gain_is_not_split():
    found = search("abc", gains())
    assert (found.trials, found.best, set(found.dropped.values())) == (["abc"], "", {"no-gain"})


def test_a_change_with_a_cost_does_not_hide_the_gain_of_the_others():
    found = search("abc", gains(a=0.5, b=1.2, c=1.2), costly="a")
    assert (found.trials[:2], found.best, found.dropped) == (["abc", "bc"], "bc", {"a": "no-gain"})


@pytest.mark.parametrize(("culprit", "outcome"), list(product("abcd", ["crashed", "differs"])))
def test_the_culprit_is_found_by_halves(culprit, outcome):
    found = search("abcd", lambda letters: outcome if culprit in letters else 2 ** len(letters))
    assert (found.best, found.dropped) == ("abcd".replace(culprit, ""), {culprit: outcome})
    assert found.trials.index(found.best) <= 4


def test_of_two_that_differ_only_together_the_unsafe_one_goes():
    found = search("ab", lambda letters: "differs" if letters == "ab" else 2, unsafe="a")
    assert (found.best, found.dropped) == ("b", {"a": "differs"})


def test_where_nothing_can_be_compared_nothing_is_split():
    found = search("abcd", lambda letters: "unverified")
    assert (found.trials, found.best, set(found.dropped.values())) == (["abcd"], "", {"unverified"})


@pytest.mark.parametrize(
    ("whole_step", "tried"), [(3, ["Wa"]), (1.7, ["Wa", "Ca"]), (1.2, ["Wa", "Ma", "Ca"]), (1, ["Wa", "Ma", "Ca"])]
)
def test_lower_rungs_are_tried_unless_the_whole_step_gains_enough(whole_step, tried):
    found = search("aWMC", gains(W=whole_step))
    assert [each for each in found.trials if len(each) == 2] == tried


@pytest.mark.parametrize(("whole_step", "step_ms", "best"), [(2.2, 44, "C"), (2.2, 15, "W"), (3.1, 44, "W")])
def test_compiling_is_still_tried_where_the_graph_leaves_a_long_step(whole_step, step_ms, best):
    speedups = {"W": whole_step, "C": 3.4}
    assert search("WMC", lambda rung: Trial("kept", "", speedups[rung], step_ms / speedups[rung])).best == best


@pytest.mark.parametrize(("compiled", "best"), [(2.5, "C"), (1.42, "W"), (1.1, "W")])
def test_the_fastest_rung_is_kept_and_a_tie_goes_to_the_higher(compiled, best):
    found = search("WMC", gains(W=1.4, M=1.3, C=compiled))
    assert (found.best, found.dropped) == (best, dict.fromkeys(set("WMC") - {best}, "no-gain"))


@pytest.mark.parametrize(
    ("whole_step", "trials", "best"),
    [(Trial("kept", "", 3, 5), "WB", "B"), (Trial("kept", "", 6, 2.5), "W", "W"), ("differs", "W", "")],
)
def test_the_model_is_compiled_inside_a_graph_that_works_and_leaves_a_long_step(whole_step, trials, best):
    found = search("BW", {"W": whole_step, "B": Trial("kept", "", 5, 3)}.get)
    assert ("".join(found.trials), found.best) == (trials, best)


@pytest.mark.parametrize(
    ("speedups", "trials"),
    [
        ({"W": 2.4, "B": 2.9}, "WB"),
        ({"W": 2.4, "B": 2.4}, "WB"),
        ({"W": 2.4, "B": None}, "WBC"),
        ({"W": 1.2, "B": 1.4}, "WBMC"),
        ({"W": 1.0}, "WMC"),
    ],
)
def test_compiling_is_tried_inside_a_graph_that_gains_before_it_is_tried_alone(speedups, trials):
    def world(rung):
        speedup = speedups.get(rung, 1.1)
        return Trial("kept" if speedup > 1 else "no-gain", "", speedup, 40 / speedup) if speedup else "crashed"

    assert "".join(search("BCMW", world).trials) == trials


def test_an_edit_that_slows_the_plan_is_found_before_another_rung_is_tried():
    found = search("abcWMC", gains(W=3, a=1.1, b=0.08, c=1.2), costly="bc")
    assert (found.trials[:4], found.best) == (["Wabc", "Wa", "Wab", "Wac"], "Wac")
    assert found.dropped == {"b": "no-gain", "M": "not-tried", "C": "not-tried"}


def test_a_rung_that_fails_gives_way_to_the_next_with_all_the_rest():
    found = search("abWM", lambda letters: "crashed" if "W" in letters else 2 ** len(letters))
    assert (found.trials[:3], found.best, found.dropped) == (["Wab", "W", "Mab"], "Mab", {"W": "crashed"})


@pytest.mark.parametrize(("culprit", "trials", "best"), [("c", ["Wabcd", "Wabd"], "Wabd"), ("a", None, "Wbcd")])
def test_an_error_that_points_to_an_edit_is_followed_up_first(culprit, trials, best):
    found = search("abcdW", lambda letters: Trial("crashed", "by c") if culprit in letters else 2 ** len(letters))
    assert (found.best, found.dropped) == (best, {culprit: "crashed"})
    assert trials in (None, found.trials[:2])


def test_an_edit_that_crashes_only_with_a_later_rung_stays_in_the_best_patch():
    def world(letters):
        return (
            Trial("crashed", "by b") if {"B", "b"} <= {*letters} else Trial("kept", "", len(letters), 50 / len(letters))
        )

    found = search("abWB", world)
    assert (found.best, found.trials[:3]) == ("Wab", ["Wab", "Bab", "Ba"])


def test_no_culprit_is_searched_for_on_a_rung_that_is_slower():
    found = search(
        "abWM", lambda letters: "crashed" if "b" in letters else 0.1 if "W" in letters else 2 ** len(letters)
    )
    assert (found.best, [each for each in found.trials if "W" in each]) == ("Ma", ["Wab", "W"])


def test_a_rung_is_not_blamed_for_another_change():
    found = search("abWM", lambda letters: "differs" if "b" in letters else 2 ** len(letters))
    assert (found.best, found.dropped) == ("Wa", {"b": "differs", "M": "not-tried"})


@pytest.mark.parametrize("rung", ["differs", 0.3])
def test_the_rest_is_kept_where_no_rung_works(rung):
    assert search("aWC", lambda letters: 1.5 if letters == "a" else rung).best == "a"


def test_a_rung_that_adds_nothing_goes_too():
    assert search("aW", gains(a=3)).best == "a"


def test_an_alternative_gets_its_turn_when_the_change_that_it_overlaps_fails():
    def fit(patch):
        return tuple(each for each in patch if each.title != "b" or "a" not in letters_of(patch))

    assert search("ab", lambda letters: 2, fit).trials == ["a"]
    assert search("ab", lambda letters: "differs" if "a" in letters else 2, fit).best == "b"


def test_in_any_world_the_patch_was_verified_as_it_is_and_each_change_is_accounted_for():
    for behaviours in product(["crashed", 0.5, 1, 1.6], repeat=4):
        of = dict(zip("WCab", behaviours, strict=True))

        def world(letters, of=of):
            return "crashed" if any(of[each] == "crashed" for each in letters) else gains(**of)(letters)

        found = search("WCab", world, costly="a")
        assert not found.best or (found.best in found.trials and world(found.best) > 1), of
        assert sorted([*found.best, *found.dropped]) == sorted("WCab"), of
        assert all("WC" not in each for each in found.trials)
