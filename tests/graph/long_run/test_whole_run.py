"""From a stored watch to facts, on runs small enough to check by hand. Needs no torch."""

import copy
import random

import pytest

from syncscope.graph.long_run.whole_run import whole_run
from syncscope.read.pytorch.recorded import parse_recording
from syncscope.support.recurrence import Beat, find_beat, slow_beats

MS = 1_000_000
TORCH = "site-packages/torch"


def frame(file, line, function, text=None):
    return {"file": file, "line": line, "function": function, "text": text}


def stored_run(*slow_stacks, every=20):
    """100 steps of 10 ms at train.py:1. Each 20th takes 40 ms more, which the stacks share equally."""
    slow = list(range(every - 1, 100, every))
    times = [(50 if step in slow else 10) * MS for step in range(100)]
    frames = [frame("train.py", 1, "main", "train_step()")]
    seen = {"slow_samples": 20, "slow_steps": len(slow), "latest": slow}
    places = [{"stack": [0], "usual_ns": (100 - len(slow)) * 10 * MS, "slow_ns": len(slow) * 10 * MS, **seen}]
    for stack in slow_stacks:
        numbers = list(range(len(frames), len(frames) + len(stack)))
        places.append({"stack": numbers, "slow_ns": len(slow) * 40 * MS // len(slow_stacks), **seen})
        frames += stack
    return {
        "stretches": [[step, 1, time, time, time] for step, time in enumerate(times)],
        "median_ns": 10 * MS,
        "end_step": 100,
        "frames": frames,
        "places": places,
        "slow": {
            "count": len(slow),
            "total_ns": len(slow) * 50 * MS,
            "excess_ns": len(slow) * 40 * MS,
            "latest": [[step, 40 * MS] for step in slow],
        },
        "counted_steps": 100,
        "syncs": [{"stack": [0], "depth": 1, "count": 10, "steps": 5, "latest": slow, "blocked_ns": 30 * MS}],
    }


def facts(run):
    return whole_run(parse_recording({"version": 1, "run": run}))


def test_the_figures_of_a_run():
    run = facts(stored_run([frame("train.py", 7, "main", "torch.save(state, path)")]))
    assert (run.steps, run.mean_step_ns, run.median_step_ns, run.period) == (100, 12 * MS, 10 * MS, 20)
    [stall], [sync] = run.stalls, run.syncs
    assert (stall.kind, stall.location.line, stall.count, stall.period) == ("checkpoint", 7, 5, 20)
    assert (stall.lost_ns, stall.share) == pytest.approx((200 * MS, 200 / 1200))
    assert (sync.count_per_step, sync.share_of_steps, sync.period, sync.recurs) == (0.1, 0.05, 20, True)
    assert (sync.blocked_ns_per_step, sync.in_window) == (0.3 * MS, False)


FIT = frame("train.py", 9, "main", "trainer.fit(model)")
MODULE_CALL = frame(f"{TORCH}/nn/modules/module.py", 1, "_call_impl")


@pytest.mark.parametrize(
    ("kind", "line", "stack"),
    [
        ("evaluation", 9, [FIT, frame("site-packages/transformers/trainer.py", 1, "evaluate"), MODULE_CALL]),
        (
            "checkpoint",
            9,
            [
                FIT,
                frame("site-packages/transformers/trainer.py", 1, "_maybe_log_save_evaluate"),
                frame("site-packages/transformers/trainer.py", 2, "_save_checkpoint"),
            ],
        ),
        ("logging", 9, [FIT, frame(f"{TORCH}/utils/tensorboard/writer.py", 1, "add_histogram")]),
        (
            "evaluation",
            4,
            [
                frame("train.py", 4, "main", "for x in val_loader:"),
                frame(f"{TORCH}/utils/data/dataloader.py", 1, "__iter__"),
            ],
        ),
        (
            "data-loading",
            4,
            [
                frame("train.py", 4, "main", "for x in loader:"),
                frame(f"{TORCH}/utils/data/dataloader.py", 1, "_next_data"),
                frame("data.py", 30, "__getitem__"),
            ],
        ),
        ("other", 9, [FIT, frame(f"{TORCH}/distributions/distribution.py", 1, "_validate_sample")]),
        ("other", 3, [frame("train.py", 3, "log_prob", "return x.log()")]),
        ("other", 9, [FIT, frame(f"{TORCH}/utils/checkpoint.py", 1, "checkpoint")]),
    ],
)
def test_kinds_of_stall(kind, line, stack):
    [stall] = facts(stored_run(stack)).stalls
    assert (stall.kind, stall.location.line) == (kind, line)


def test_the_lines_of_a_rollout_are_one_stall():
    lines = [[frame("train.py", 4, "main", "act = agent(state)"), MODULE_CALL], [frame("train.py", 5, "main", "go()")]]
    [stall] = facts(stored_run(*lines)).stalls
    assert (stall.kind, stall.location.line, stall.lost_ns) == ("inference", 4, pytest.approx(200 * MS))


def test_the_clocks_correct_the_samples_only_for_a_stall_that_comes_alone():
    save, log = [frame("train.py", 7, "main", "torch.save(x, y)")], [frame("train.py", 8, "main", "print(x)")]
    alone = stored_run(save)
    alone["places"][1]["slow_ns"] //= 2
    assert [stall.lost_ns for stall in facts(alone).stalls] == [200 * MS]
    assert [stall.lost_ns for stall in facts(stored_run(save, log)).stalls] == pytest.approx([100 * MS] * 2)


def test_a_step_that_is_slow_throughout_blames_no_line():
    run = stored_run()
    run["frames"].append(frame("train.py", 2, "main", "print(loss)"))
    run["places"].append({**run["places"][0], "stack": [1]})
    run["slow"] |= {"total_ns": 5 * 14 * MS, "excess_ns": 5 * 4 * MS}
    assert facts(run).stalls == ()


def test_a_sync_of_the_opening_steps_does_not_recur():
    run = stored_run()
    run["syncs"][0] |= {"steps": 3, "latest": [0, 1, 2]}
    assert not facts(run).syncs[0].recurs


def test_a_recording_without_a_watch_has_no_facts():
    recording = parse_recording({"version": 1})
    assert (whole_run(recording), whole_run(None), recording.run_is_damaged) == (None, None, False)


@pytest.mark.parametrize(
    "change",
    [
        {"stretches": []},
        {"stretches": [[0, 0, 1, 1, 1]]},
        {"stretches": [[1, 1, 10**12, 1, 1], [0, 1, 1, 1, 1]]},
        {"end_step": 50},
        {"median_ns": "10"},
        {"frames": []},
        {"counted_steps": 2},
        {"slow": {"total_ns": 10**15}},
        {"places": [{"stack": []}] * 5000},
    ],
)
def test_a_damaged_watch_costs_nothing_else(change):
    recording = parse_recording({"version": 1, "unprofiled_step_ns": [5], "run": stored_run() | change})
    assert (recording.run, recording.run_is_damaged, recording.unprofiled_step_ns) == (None, True, (5,))


def test_any_number_in_the_watch_gives_facts_or_none():
    whole = stored_run([frame("train.py", 7, "main", "print(x)")]) | {"untimed": [[6, 12]], "window_host_ns": [1, 2]}
    whole["stretches"][10:] = [[10, 90, 1100 * MS, 1100 * MS, 50 * MS]]

    def numbers(value):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(inner, int):
                yield value, key
            elif isinstance(inner, list | dict):
                yield from numbers(inner)

    run, outcomes = copy.deepcopy(whole), set()
    for holder, key in numbers(run):
        kept = holder[key]
        for holder[key] in (0, 1, -1, 2**60):
            found = facts(run)
            outcomes.add(found is None)
            assert found is None or all(0 <= stall.share <= 1 for stall in found.stalls)
        holder[key] = kept
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("steps", "end", "beat"),
    [
        ([20, 40, 60], 70, Beat(20, 0)),
        ([13, 33, 41, 73, 93, 113], 120, Beat(20, 13)),  # One is missing and one is noise.
        ([20, 40], 50, None),
        ([20, 40, 60], 400, None),  # It stopped.
        ([2, 3, 4, 5, 6, 7], 8, None),
    ],
)
def test_beats(steps, end, beat):
    assert find_beat(steps, end) == beat


def test_beats_of_different_sizes_are_told_apart():
    slow = [(step, 500 if step % 100 == 0 else 5) for step in range(20, 400, 20)]
    assert slow_beats(slow, 400) == {Beat(100, 0): 500, Beat(20, 0): 5}


def test_noise_seldom_has_a_beat():
    noise = random.Random(0)
    runs = [sorted(noise.sample(range(300), noise.randint(3, 40))) for _ in range(300)]
    assert sum(find_beat(steps, 300) is not None for steps in runs) <= 3
