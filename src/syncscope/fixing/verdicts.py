"""Whether a timed trial lets its edits stay."""

import math
from collections.abc import Sequence

from syncscope.findings.bench import Bench
from syncscope.findings.fixes import Outcome
from syncscope.fixing.changes import Edit
from syncscope.timing.interval import narrowing

_LEAST_GAIN = 1.02
CLEAR_GAIN = 1.05
FEWEST_ROUNDS = 3
# A GPU's sums differ in their last bits in some runs and not in others, and a few steps of training grow that to this.
_GPU_NOISE = 1e-4
# With other random numbers, training starts from the same weights and moves them about as far, to a like loss.
_ALIKE = {"losses": 0.15, "sizes of the updates": 0.15, "initial parameters": 0}


def judge(bench: Bench, edits: Sequence[Edit]) -> tuple[Outcome, str]:
    results = bench.results
    message = results.message
    if results.status == "unknown":
        return "unverified", message
    if results.status == "different":
        if not any(edit.redraws for edit in edits) or not _is_alike(bench):
            return "differs", message
        message = (
            "Other random numbers are drawn, so the results are only alike: within 15% in losses and update sizes."
        )
    elif results.status == "rounding" and not (any(edit.gives_up for edit in edits) or _is_gpu_noise(bench)):
        return "differs", f"{message} This edit should change nothing."
    if bench.speedup_range is None:
        return "unverified", "The time ran out after one round."
    if bench.within_noise or bench.speedup < _LEAST_GAIN:
        if bench.speedup >= CLEAR_GAIN:
            return "no-gain", "The timings varied too much to show a gain. A larger --budget may."
        return "no-gain", "It is slower." if is_slower(bench) else "No gain could be measured."
    return "kept", message


def is_slower(bench: Bench) -> bool:
    return bench.speedup < 1 and not bench.within_noise


def is_settled(bench: Bench, edits: Sequence[Edit]) -> bool:
    """Whether more rounds could hardly change the outcome."""
    if bench.speedup_range is None:
        return False
    outcome, _ = judge(bench, edits)
    if outcome == "differs" and bench.results.status == "different":
        return True
    # Stopping as soon as the interval leaves 1 would keep edits that were only lucky.
    low, high = bench.speedup_range
    return bench.rounds >= FEWEST_ROUNDS and ((outcome == "kept" and low >= CLEAR_GAIN) or high < _LEAST_GAIN)


def is_out_of_reach(bench: Bench, seconds: float) -> bool:
    """Whether a gain of the present size would still be within the noise when the trial has taken `seconds`."""
    if bench.speedup_range is None or bench.rounds < FEWEST_ROUNDS:
        return False
    rounds = int(bench.rounds * seconds / bench.elapsed_s)
    if rounds <= bench.rounds or bench.speedup < _LEAST_GAIN:
        return True
    return math.log(bench.speedup_range[1] / bench.speedup) * narrowing(bench.rounds, rounds) > math.log(bench.speedup)


def _is_gpu_noise(bench: Bench) -> bool:
    rounded = [each.difference or 0 for each in bench.results.compared if each.status == "rounding"]
    return bool(bench.before.peak_gpu_bytes) and max(rounded, default=1) <= _GPU_NOISE


def _is_alike(bench: Bench) -> bool:
    compared = {each.name: each for each in bench.results.compared}
    if (sizes := compared.get("batch sizes")) and sizes.status == "different":
        return False
    return all(
        (each := compared.get(name)) is not None
        and each.difference is not None
        and (each.status != "different" or each.difference <= limit)
        for name, limit in _ALIKE.items()
    )
