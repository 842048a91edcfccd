"""Whether a timed trial lets its patch stay, and when it has gone on for long enough."""

from collections.abc import Sequence

from syncscope.findings.bench import Bench
from syncscope.findings.fixes import Outcome
from syncscope.fixes.change import Change, Safety

_LEAST_GAIN, _CLEAR_GAIN = 1.02, 1.05
_FEWEST_ROUNDS = 3
_FEWEST_STEPS = 12  # A first short turn may hold nothing but a graph's warm-up.
# A GPU's sums differ in their last bits in some runs and not in others, and a few steps of training grow that to this.
_GPU_NOISE = 1e-4


def judge(bench: Bench, patch: Sequence[Change]) -> tuple[Outcome, str]:
    results = bench.results
    if results.status in ("unknown", "different"):
        return "unverified" if results.status == "unknown" else "differs", results.message
    # Where two runs of one version round differently, a safe edit cannot do better.
    is_exact = results.envelope != "seeds" and (
        results.status != "rounding" or results.runs_vary or _is_gpu_noise(bench)
    )
    if not is_exact and all(change.safety is Safety.SAFE for change in patch):
        return "differs", f"{results.message} A safe edit should change nothing."
    if bench.speedup_range is None:
        return "not-tried", "The time ran out before it was timed."
    if any(change.rung and change.rung.holds_the_step for change in patch) and _stays_eager(bench):
        return "no-gain", " ".join(_said(bench, "runs eagerly"))  # Whatever was gained is the other edits' doing.
    if bench.within_noise or bench.speedup < _LEAST_GAIN:
        if bench.speedup >= _CLEAR_GAIN:
            return "no-gain", "The timings varied too much to show a gain. A larger --budget may."
        reason = "It is slower." if is_slower(bench) else "No gain could be measured."
        return "no-gain", " ".join([reason, *_said(bench, "runs eagerly")])
    return "kept", results.message


def is_slower(bench: Bench) -> bool:
    return bench.speedup < 1 and not bench.within_noise


def is_lost(bench: Bench, seconds: float) -> bool:
    """Whether a trial can end now. One that looks good must go on, to reach evaluation and saving.

    After `seconds`, only what looks like a clear gain is worth more rounds.
    """
    if bench.speedup_range is None or bench.rounds < _FEWEST_ROUNDS or bench.results.status in ("different", "unknown"):
        return bench.results.status == "different"
    if _stays_eager(bench):
        return True
    if bench.steps and bench.steps.count < _FEWEST_STEPS and bench.elapsed_s <= seconds:
        return False
    is_doubtful = bench.within_noise and bench.speedup < _CLEAR_GAIN
    return bench.speedup_range[1] < _LEAST_GAIN or (is_doubtful and bench.elapsed_s > seconds)


def _stays_eager(bench: Bench) -> bool:
    return bool(_said(bench, "runs eagerly")) and not _said(bench, "is captured")


def _said(bench: Bench, words: str) -> list[str]:
    """By the whole step's helper, in the edited version."""
    return [note for note in bench.notes if words in note and "after version" in note]


def _is_gpu_noise(bench: Bench) -> bool:
    rounded = [each.difference or 0 for each in bench.results.compared if each.status == "rounding"]
    return bool(bench.before.peak_gpu_bytes) and max(rounded, default=1) <= _GPU_NOISE
