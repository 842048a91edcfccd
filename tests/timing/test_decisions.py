"""Each decision of a verdict and of the budget, from both sides of its edge."""

import numpy as np
import pytest

from syncscope.timing import budget, doubts
from syncscope.timing.agreement import Record, Runs, judge, variation_for
from syncscope.timing.agreement.envelope import Drift, compare_points, distance, factor_for, first_outside
from syncscope.timing.agreement.facts import are_alike
from syncscope.timing.agreement.lines import parse_line
from syncscope.timing.agreement.pickles import Array
from syncscope.timing.agreement.saved import SavedFile
from syncscope.timing.interval import Estimate
from syncscope.timing.measured import Measured, Memory
from syncscope.timing.summary import gate_outcome, without_turn_starts
from syncscope.timing.timetable import can_shorten

GB = 10**9
STEPS = range(1, 41)


def series(offset=0.0, steps=STEPS):
    return {step: np.array([1 + (offset(step) if callable(offset) else offset)]) for step in steps}


@pytest.mark.parametrize(
    ("offset", "status"),
    [(0, "identical"), (1e-13, "identical"), (1e-11, "inside"), (0.039, "inside"), (0.041, "outside")],
)
def test_an_edit_may_drift_four_times_as_far_as_the_furthest_other_run(offset, status):
    assert compare_points(series(), series(offset), [series(0.001), series(-0.01)], Drift()).status == status


@pytest.mark.parametrize(("offset", "status"), [(0.029, "inside"), (0.031, "outside")])
def test_the_floor_and_the_slack_add_to_the_envelope(offset, status):
    assert (
        compare_points(series(), series(offset), [series()], Drift(), 0.01, dict.fromkeys(STEPS, 0.02)).status == status
    )


@pytest.mark.parametrize(
    ("stretch", "others_from", "status"), [(1.5, 37, "inside"), (1.5, 38, "outside"), (8, 38, "inside")]
)
def test_the_other_runs_may_drift_somewhat_later(stretch, others_from, status):
    edited, other = series(lambda step: step >= 20), series(lambda step: step >= others_from)
    assert compare_points(series(), edited, [other], Drift(stretch=stretch)).status == status


@pytest.mark.parametrize(("others_until", "status"), [(2, "outside"), (3, "inside")])
def test_early_drift_excuses_nothing_much_later(others_until, status):
    edited, other = series(lambda step: step == 40), series(lambda step: step <= others_until)
    assert compare_points(series(), edited, [other], Drift()).status == status


@pytest.mark.parametrize(("reach", "status"), [(19, "no envelope"), (20, "outside")])
def test_a_difference_that_no_other_run_reached_is_not_judged(reach, status):
    found = compare_points(series(), series(lambda step: step >= 20), [series(0, range(1, reach + 1))], Drift())
    assert (found.status, found.step) == (status, 20)


def test_few_samples_are_trusted_less():
    assert [round(factor_for(samples, 2), 1) for samples in (1, 2, 4, 5, 100)] == [400, 20, 4.5, 4, 4]
    assert factor_for(100, 1) == 8


@pytest.mark.parametrize(("filled", "status"), [(1, "inside"), (16, "outside")])
def test_a_sketch_of_one_number_is_as_uncertain_as_a_number(filled, status):
    def sketches(offset):
        return {step: value * (np.arange(16) < filled) for step, value in series(offset).items()}

    lucky = sketches(lambda step: 1e-6 if step == 1 else 1e-3)
    assert compare_points(sketches(0), sketches(1e-3), [lucky, lucky], Drift()).status == status


@pytest.mark.parametrize(
    ("excess", "is_fresh", "index"),
    [
        ([0.5, 2, 2, 0.5], False, None),
        ([0.5, 2, 2, 1.01], False, 1),
        ([0.5, 2, 2, 1], False, None),
        ([0.5, 10, 0.5, 0.5], False, None),
        ([0.5, 10.1, 0.5, 0.5], False, 1),
        ([0.5, 0.5, 2, 11], False, 2),
        ([0, 2, 0.5, 0.5], False, None),
        ([0, 2, 0.5, 0.5], True, 1),
        ([0, 0, 2], False, 2),
    ],
)
def test_a_spike_must_be_large_or_last(excess, is_fresh, index):
    assert first_outside(excess, is_fresh) == index


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ([3, np.nan], [0, np.nan], 3),
        ([1, np.nan], [1, 1], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([1], [1, 1], np.inf),
    ],
)
def test_values_that_are_not_finite(one, other, expected):
    assert distance(np.array(one, float), np.array(other, float)) == expected


@pytest.mark.parametrize(
    ("new", "expected"),
    [([1 + 5e-10], True), ([1 + 2e-9], False), ([[1.00005]], True), ([[1.0002]], False), ([1, 1], False)],
)
def test_a_setting_is_exact_unless_a_tensor_holds_it(new, expected):
    assert are_alike([1.0], new) == expected


@pytest.mark.parametrize(
    ("line", "numbers"),
    [
        ("step 10 | loss 0.52 | step time 12.5ms", [10, 0.52]),
        ("step 3 loss 0.5 norm 1.2 tok/s 900", [3, 0.5, 1.2]),
        ("| epoch 1 | 200/ 2983 batches | lr 20.00 | ms/batch 7.4 | loss 7.63", [1, 200, 2983, 20, 7.63]),
        ("Epoch: [0][ 1/99]\tTime 0.41 (0.52)\tLoss 7.0e+00 (7.1e+00)", [0, 1, 99, 7, 7.1]),
        ("2026-01-05 10:31:02,114 INFO acc=0.91, 1,024 samples (3.2 s)", [0.91, 1024]),
        ("{'eval_loss': -1.5, 'eval_runtime': 0.2, 'eval_samples_per_second': 9.1}", [-1.5]),
        ("iter_dt 14.2ms; iter 7: train loss inf, peak 2.1 GiB, 350 images/sec", [7, np.inf]),
        ("SPS: 4021", None),
        ("[train.py:92] step 3 loss 0.5", [3, 0.5]),
        ("INFO | __main__:main:92 - step 3 loss 0.5", [3, 0.5]),
        ("[trainer, line 92] train:loss:0.5", [0.5]),
        (" 40%|████      | 4/10 [00:01<00:02, loss=0.3]", None),
        ("train.py:12: UserWarning: 8 workers are too many", None),
        ("cuda_graph: step is captured, and its graphs hold 80 MiB in 2 pools", None),
        ("Time 0.073 ( 0.625) Data 0.003 ( 0.016) Loss 6.9", [6.9]),
        ("loss: 0.5  time: 0.31  data: 0.01  data loss: 0.2", [0.5, 0.2]),
        ("data 0.3 physics 0.1", [0.3, 0.1]),
    ],
)
def test_times_and_rates_are_left_out_of_a_line(line, numbers):
    parsed = parse_line(line)
    assert (parsed and [each.value for each in parsed.numbers.values()]) == numbers


def record(loss=0.0, *more, steps=STEPS):
    """A run with a loss of 1 + `loss` in each step. Each of `more` gives entries for a step."""
    made = Record(last_step=steps[-1])
    for step, value in series(loss, steps).items():
        made.take([(step, "loss", "", {"value": value[0], "rounding": 0}), (step, "observed", "", True)])
        made.take((step, *entry) for each in more for entry in each(step))
    return made


def verdict(original, edited, disturbed=(), undisturbed=()):
    ranks = [[{0: each} for each in kind] for kind in ([edited], disturbed, undisturbed)]
    return judge(Runs({0: original}, *ranks, variation_for([(original, edited)])))


@pytest.mark.parametrize(
    ("loss", "disturbed", "undisturbed", "status"),
    [
        (0, [], [], "identical"),
        (0.001, [], [], "unknown"),
        (0.001, [], [0], "unknown"),
        (0.0039, [0.01], [0.001], "within-variation"),
        (0.0041, [0.01], [0.001], "rounding"),
        (0.05, [0.01], [0.001], "different"),
        (0.05, [0.01], [], "rounding"),
    ],
)
def test_the_statuses(loss, disturbed, undisturbed, status):
    assert verdict(record(), record(loss), map(record, disturbed), map(record, undisturbed)).status == status


@pytest.mark.parametrize(("rerun", "runs_vary"), [(0.001, False), (0.002, True)])
def test_it_tells_whether_runs_of_one_version_vary(rerun, runs_vary):
    assert judge(Runs({0: record()}, [{0: record(0.001)}, {0: record(rerun)}])).runs_vary == runs_vary


def test_nothing_seen_is_never_the_same():
    assert verdict(Record(), Record()).status == "unknown"


@pytest.mark.parametrize(("first_jump", "status"), [(2e-4, "rounding"), (3e-4, "different")])
def test_one_run_of_several_may_drift_from_its_last_bits_but_not_jump(first_jump, status):
    drifting = record(lambda step: 0 if step < 10 else first_jump if step < 14 else 0.5)
    assert judge(Runs({0: record()}, [{0: record()}, {0: drifting}], undisturbed=[{0: record()}])).status == status


def updates(*groups, until=99):
    def entries(step):
        for number, (keys, rate) in enumerate(groups if step <= until else ()):
            yield "set", str(number), keys
            yield "update", "", {"set": number, "settings": {"lr": [rate]}}

    return entries


@pytest.mark.parametrize(
    ("groups", "difference"),
    [
        ([("c", 2), ("b", 1), ("a", 1)], None),
        ([("a", 1), ("bc", 2)], ("the optimizer's lr for b", "1", "2")),
        ([("ab", 1)], ("the updates of c", "1 update", "0 updates")),
        ([("ab", 1), ("c", 2), ("a", 1)], ("the updates of a", "1 update", "2 updates")),
    ],
)
def test_settings_are_compared_for_each_parameter(groups, difference):
    original = record(0, updates(("ab", 1), ("c", 2)))
    first = verdict(original, record(0, updates(*groups)), undisturbed=[original]).first_difference
    assert (first and (first.what, first.before, first.after)) == difference


@pytest.mark.parametrize(("others_until", "status"), [(16, "identical"), (17, "different")])
def test_a_fact_that_the_other_runs_contradict_soon_after_does_not_count(others_until, status):
    original, edited, other = (record(0, updates(("a", 1), until=each)) for each in (99, 1, others_until))
    assert verdict(original, edited, undisturbed=[other]).status == status


@pytest.mark.parametrize(
    ("mode", "rows", "status"),
    [("evaluation", 1, "identical"), ("evaluation", 64, "unknown"), ("training", 1, "unknown")],
)
def test_a_dummy_input_before_the_first_update_may_hold_anything(mode, rows, status):
    def run(value):
        call = (
            "input",
            f"{mode}|model|[0]|4 float",
            {"rows": rows, "sketch": [1, value, value**2, value], "rounding": 0},
        )
        return record(0, lambda step: [call] * (step == 1), updates(("a", 1)))

    assert verdict(run(1), run(5), [run(9)], [run(3)]).status == status


def prints(text):
    return lambda step: [("printed", "", line)] if (line := text(step)) else []


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (lambda step: f"step {step} score 0.500 then {step * 9}.5", "identical"),  # A time with no name
        (lambda step: step % 10 == 0 and f"step {step} score 0.500 then 1.0", "identical"),
        (lambda step: step > 1 and f"step {step - 1} score 0.500 then 1.0", "identical"),
        (lambda step: f"step {step} score 0.501 then 1.0", "rounding"),
        (lambda step: f"step {step} score 0.502 then 1.0", "different"),
        (lambda step: f"step {step * 2} score 0.500 then 1.0", "different"),
    ],
)
def test_printed_numbers(text, status):
    original, other = (
        record(0, prints(lambda step, clock=clock: f"step {step} score 0.500 then {clock}")) for clock in (1.0, 1.2)
    )
    assert verdict(original, record(0, prints(text)), undisturbed=[other]).status == status


@pytest.mark.parametrize(
    ("rerun_parts_at", "reprinted", "status"),
    [(99, 0.009, "rounding"), (6, 0.009, "rounding"), (5, 0.009, "different"), (99, 0.004, "different")],
)
def test_a_number_that_changes_while_the_models_repeat_themselves_is_no_result(rerun_parts_at, reprinted, status):
    def run(loss, wait):
        def outputs(step):
            sketch = [1, 1, 1, 1 + loss(step)]
            return [("output", "training|model||1 float", {"rows": 64, "sketch": sketch, "rounding": 0})]

        return record(loss, outputs, prints(lambda step: f"stalled {wait(step):.3f}"))

    original, edited = run(lambda _: 0, lambda _: 0.003), run(lambda _: 0.5, lambda _: 0.158)
    disturbed = [run(lambda _, loss=loss: loss, lambda _: 0.003) for loss in (0.4, 0.6)]
    rerun = run(lambda step: 1e-3 * (step >= rerun_parts_at), lambda step: reprinted if step == 5 else 0.003)
    assert verdict(original, edited, disturbed, [rerun]).status == status


@pytest.mark.parametrize(
    ("name", "score", "status"),
    [
        ("Acc@1", lambda step: 1.56 * (step == 12), "rounding"),
        ("Acc@1", lambda step: 50.0 * (step == 12), "different"),
        ("Acc@1", lambda step: 1.56 * step, "different"),
        ("loss", lambda step: 1.56 * (step == 12), "different"),
    ],
)
def test_rounding_may_tip_an_answer_of_a_score_that_no_other_run_tipped(name, score, status):
    def run(loss, score):
        def outputs(step):
            sketch = [1, 1, 1, 1 + loss]
            return [("output", "training|model||1 float", {"rows": 64, "sketch": sketch, "rounding": 0})]

        return record(loss, outputs, prints(lambda step: f"{name} {score(step):.2f}"))

    others = [run(loss, lambda _: 0) for loss in (0.01, 0.02)]
    assert verdict(run(0, lambda _: 0), run(0.01, score), others).status == status


@pytest.mark.parametrize(("rows", "drift", "status"), [(64, 0.5, "rounding"), (6400, 0.001, "different")])
def test_a_score_of_few_answers_moves_as_far_as_chance_allows_once_the_runs_have_parted(rows, drift, status):
    def run(loss, scores):
        def outputs(step):
            return [("output", "training|model||1 float", {"rows": rows, "sketch": [1, 1, 1, 1 + loss], "rounding": 0})]

        return record(loss, outputs, prints({2: "Acc@5 0.00 (0.00)", 12: f"Acc@5 {scores}"}.get))

    others = [run(each, "0.00 (0.43)") for each in (drift, drift / 2)]
    assert verdict(run(0, "0.00 (0.43)"), run(drift, "1.56 (0.99)"), others).status == status


@pytest.mark.parametrize(
    ("before", "after", "drift", "status"),
    [
        (" [ 0 15  0]", " [ 0 14  1]", 1e-4, "rounding"),
        (" [ 0 15  0]", " [ 0  9  6]", 1e-4, "different"),
        (" [ 0 15  0]", " [ 0 14  1]", 0, "different"),
        ("tensor([[980,   3],", "tensor([[979,   4],", 1e-4, "rounding"),
        ("   sports   0.95   1.00   0.97   20", "   sports   0.95   0.95   0.95   20", 1e-4, "rounding"),
        ("   sports   0.95   1.00   0.97   20", "   sports   0.95   0.70   0.81   20", 1e-4, "different"),
        ("   sports   0.95   1.00   0.97   20", "   sports   0.95   1.00   0.97   21", 1e-4, "different"),
        ("HR: 0.620 NDCG: 0.350 F1: 0.500", "HR: 0.630 NDCG: 0.355 F1: 0.510", 1e-4, "rounding"),
        ("epoch 3 loss 0.620 64", "epoch 3 loss 0.630 64", 1e-4, "different"),
        ("3  2.310  0.620  64", "3  2.310  0.630  64", 1e-4, "different"),
    ],
)
def test_rounding_may_tip_an_answer_in_a_table_of_scores(before, after, drift, status):
    def run(offset, line):
        def outputs(step):
            return [("output", "training|model||1 float", {"rows": 64, "sketch": [1, 1, 1, 1 + offset], "rounding": 0})]

        return record(offset, outputs, prints({12: line}.get))

    original, others = run(0, before), [run(each, before) for each in (drift, drift / 2)]
    assert verdict(original, run(drift, after), others, [original]).status == status


@pytest.mark.parametrize(
    ("name", "before", "after", "saves_best", "status"),
    [
        ("best_acc1", 0, 100 / 528, True, "rounding"),
        ("best_acc1", 100 / 528, 0, False, "rounding"),
        ("best_acc1", 100 / 528, 100 / 528, False, "different"),
        ("best_acc1", 0, 5, True, "different"),
        ("epoch", 0, 100 / 528, True, "different"),
    ],
)
def test_rounding_may_tip_an_answer_in_a_saved_score(name, before, after, saves_best, status):
    def run(offset, score, has_best):
        def outputs(step):
            return [
                ("output", "training|model||1 float", {"rows": 528, "sketch": [1, 1, 1, 1 + offset], "rounding": 0})
            ]

        made = record(offset, outputs, prints({2: "Acc@1 1.56"}.get))
        file = SavedFile("last.pt", arrays={name: Array("a number", np.array([score], float))})
        made.files[40] = {"last.pt|0": file, **({"best.pt|0": file} if has_best else {})}
        return made

    original, others = run(0, before, True), [run(each, before, True) for each in (1e-3, 5e-4)]
    assert verdict(original, run(1e-3, after, saves_best), others, [original]).status == status


@pytest.mark.parametrize(("rows", "status"), [(500, "identical"), (512, "different")])
def test_a_sketch_of_other_calls_than_the_originals_is_not_compared(rows, status):
    def run(seen, value):
        call = ("input", "training|model||1 float", {"rows": seen, "sketch": [256, 1, 1, value], "rounding": 0})
        return record(0, lambda step: [call, *[("hidden", "", True)] * (value != 1)])

    original = run(512, 1)
    assert verdict(original, run(rows, 2), [original], [original]).status == status


@pytest.mark.parametrize(("own_first", "status"), [(9, "rounding"), (1, "different")])
def test_a_generated_sample_counts_only_while_the_first_versions_runs_agree_on_it(own_first, status):
    def run(offset, first, last):
        rows = [
            f"sample: tensor([[{first}, 2, 3, 4, 5, 6, 7, 8, 9,",
            f"1, 2, 3, 4, 5, 6, 7, 8, {last}]], device='cuda')",
        ]
        return record(offset, lambda step: [("printed", "", each) for each in rows if step == 12])

    original, others = run(0, 1, 3), [run(each, own_first, 3) for each in (1e-4, 5e-5)]
    assert verdict(original, run(1e-4, 1, 17), others, [original]).status == status


@pytest.mark.parametrize(("error", "status"), [("Error: 7 rows", "identical"), ("Error: 8 rows", "different")])
def test_a_tracebacks_frames_are_not_results(error, status):
    def fails(line, error):
        lines = ["Traceback (most recent call last):", f'  File "a.py", line {line}, in f', f"    g({line})", error]
        return record(0, lambda step: [("printed", "", each) for each in lines if step == 40])

    original = fails(92, "Error: 7 rows")
    assert verdict(original, fails(100, error), undisturbed=[original]).status == status


def draws(state):
    return lambda step: [("generators", "", {"cpu": state(step), "random": 0})]


@pytest.mark.parametrize(
    ("state", "generators"),
    [(lambda step: step, {}), (lambda step: step + (step >= 7), {"cpu": 7}), (lambda step: 0, {})],
)
def test_only_a_generator_that_gives_other_numbers_is_reseeded(state, generators):
    variation = variation_for([(record(0, draws(lambda step: step)), record(lambda step: step >= 5, draws(state)))])
    assert (variation.start, variation.size, variation.generators) == (5, 2**-16, generators)


@pytest.mark.parametrize(("ahead", "generators"), [(0, {}), (1, {"cpu": 0})])
def test_a_draw_that_only_moves_in_front_of_the_first_call_gives_the_same_numbers(ahead, generators):
    def begins(state):
        return lambda step: [("first generators", "", {"cpu": state})] * (step == 1)

    original = record(0, begins(0), draws(lambda step: step))
    edited = record(0.001, begins(1), draws(lambda step: step + ahead))
    assert variation_for([(original, edited)]).generators == generators


@pytest.mark.parametrize(("is_of_type", "generators"), [(True, {"cuda": 1}), (False, {})])
def test_dropout_draws_other_numbers_in_another_type_but_not_under_tf32(is_of_type, generators):
    def drops_out(step):
        return [("model draws", "cuda", True), ("call mode", "training|model", True)]

    edited = record(0, drops_out, lambda _: [("rounding", "", [2**-10, True, is_of_type])])
    assert variation_for([(record(0, drops_out), edited)]).generators == generators


def test_the_disturbance_has_the_coarser_versions_precision():
    def in_bfloat16(step):
        return [("rounding", "", [2**-7, True, True])] * (step == 3)

    assert variation_for([(record(), record(0, in_bfloat16))]).size == 2**-7
    assert variation_for([(record(0, in_bfloat16), record(0, in_bfloat16))]) is None


@pytest.mark.parametrize(
    ("after", "outcome"), [(1.02, "passed"), (1.03, "cannot-tell"), (1.07, "cannot-tell"), (1.08, "failed")]
)
def test_a_gate_needs_the_whole_interval_on_one_side(after, outcome):
    assert gate_outcome(Estimate(0, np.log(after), 0.02, 3), 0.05) == outcome


def test_the_first_step_of_a_turn_is_replaced_unless_it_is_a_stall():
    assert without_turn_starts([29, 10, 11, 31, 10, 12], [3, 6], 1) == [10, 10, 11, 31, 10, 12]
    assert without_turn_starts([12, 50, 10, 55, 10, 51], [3, 6], 2) == [10, 50, 10, 51, 10, 51]


@pytest.mark.parametrize(
    ("gpu_free", "host_free", "rounds"), [(7.5, 99, 0), (7.7, 99, 1), (99, 5.9, 1), (99, 6.1, 2), (99, 99, 4)]
)
def test_how_many_more_rounds_fit(gpu_free, host_free, rounds):
    pair = [Memory(GB, 2 * GB, gpu_free * GB, 0)] * 2
    assert budget.rounds_that_fit(pair, 1, host_free * GB, 2 * GB) == rounds


@pytest.mark.parametrize(
    ("given", "rounds", "gate_is_open", "limit"),
    [(None, 3, False, 55), (None, 3, True, 240), (None, 2, False, 600), (30, 0, True, 30)],
)
def test_when_another_wave_is_sent(given, rounds, gate_is_open, limit):
    allows = budget.Budget(given).allows_wave
    assert (allows(limit - 11, 10, rounds, gate_is_open), allows(limit - 9, 10, rounds, gate_is_open)) == (True, False)


@pytest.mark.parametrize(
    ("given", "step", "pace_s", "seconds"),
    [(None, 200, 1, 4), (None, 100, 0.1, 10), (None, 100, 1, 30), (60, 100, 1, 3.5)],
)
def test_slow_steps_get_more_time_to_reach_the_rare_parts_unless_a_budget_is_given(given, step, pace_s, seconds):
    assert budget.Budget(given).rare_seconds(50, step, pace_s) == pytest.approx(seconds)


@pytest.mark.parametrize(("left", "rounds"), [(9, 0), (11, 1), (33, 1), (34, 2)])
def test_how_many_more_rounds_the_time_allows(left, rounds):
    assert budget.Budget(100).further_rounds(100 - left, 10) == rounds


@pytest.mark.parametrize(("taken", "cut"), [(40, 65), (41, None)])
def test_loaders_are_cut_beyond_all_prefetching_and_only_from_the_same_place(taken, cut):
    passes = [[{"length": 900, "taken": 40, "handed": 40}], [{"length": 900, "taken": taken, "handed": 64}]]
    assert can_shorten(passes) == cut


def test_a_graphs_message_is_found_behind_a_progress_bar():
    run = Measured("after", 0, is_judged=True)
    run.records = {0: Record()}
    run.records[0].take([(9, "printed", "", "\r 4%| | 9/200cuda_graph: step runs eagerly: `rate` changes")])
    notes = doubts.of_version("after", [], [[1.0]], range(1, 2), 1, run)
    assert [*notes] == ["In the after version, step runs eagerly: `rate` changes."]
