"""What a prediction rests on, and the confidence that this earns. See docs/reference/replay.md."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from syncscope.findings.report import Confidence, Doubts
from syncscope.findings.units import counted
from syncscope.replay.baseline import Baseline, own_periods
from syncscope.trace import Ints

POOR_REPLAY = 0.04
_BAD_REPLAY = 0.15
_UNEVEN = 0.12
_LARGE_OVERHEAD, _LARGE_TIMED_OVERHEAD = 0.25, 0.45
_HOST_MATTERS = 1.08  # A range this wide hangs on the host's speed
DISAGREEMENT = 0.08
_WIDE_RANGE = 1.35


def step_spread(baseline: Baseline) -> float:
    """Of the recorded steps or of the timed ones, whichever differ more. A sync in every other step is no noise."""
    graph, steady = baseline.graph, baseline.graph.steps.steady
    periods, waits = own_periods(graph)[steady.start : steady.stop], graph.steps.count(graph.syncs.start)
    recorded = periods if np.ptp(waits[steady.start : steady.stop]) == 0 else periods[:0]
    return max(_spread(recorded), 0 if graph.loader else _spread(baseline.timings))


def _spread(times: Ints) -> float:
    return float(times.std() / max(times.mean(), 1)) if len(times) else 0


def weigh(
    baseline: Baseline, low: float, high: float, guessed_edges: int, *, new_overlap: bool, is_estimate: bool
) -> tuple[Doubts, Confidence]:
    """`low` and `high` bound the gain. With `new_overlap`, it holds only if the guessed waits are right."""
    graph, timed_ns = baseline.graph, baseline.timed_ns
    figures = Doubts(
        steps_replayed=len(baseline.script.steps),
        steps_seen=len(graph.steps.warm),
        step_spread=round(step_spread(baseline), 4),
        guessed_edges=guessed_edges,
        overhead_share=round(baseline.overhead_share, 4),
        timing_disagreement=round(baseline.replayed_ns / timed_ns - 1, 4) if timed_ns else None,
    )
    reasons = [*_coverage(baseline), *_model(baseline, figures, high / low)]
    if new_overlap or guessed_edges:
        reasons.append("the waits between streams are guesses")
    if is_estimate:
        reasons.append("the speedup of this kind of fix is estimated from other programs")
    if high > _WIDE_RANGE * low:
        reasons.append("the range is wide")
    if any(anomaly.lowers_confidence for anomaly in graph.anomalies):
        reasons.append("the recording has a flaw (see the notes)")
    is_poor = (
        len(reasons) > 2
        or bool(graph.loader and graph.loader.is_guess)
        or baseline.error > _BAD_REPLAY
        or graph.steps.source == "none"
        or high > 2 * low
    )
    return replace(figures, reasons=tuple(reasons)), "low" if is_poor else "medium" if reasons else "high"


def _coverage(baseline: Baseline) -> Iterator[str]:
    steps = baseline.graph.steps
    if steps.source == "none":
        yield "no steps were found"
    elif len(steps.steady) < 2:
        yield "only one step could be replayed"
    if baseline.graph.loader and baseline.graph.loader.is_guess:
        yield "the loader's speed is a guess from one wait"
    if steps.kinds:
        usual, *others = steps.kinds
        rest = ", ".join(counted(len(kind.members), f"{kind.name} step") for kind in others)
        yield f"it covers the {usual.name} steps, and leaves out {rest}"


def _model(baseline: Baseline, figures: Doubts, width: float) -> Iterator[str]:
    if figures.step_spread > _UNEVEN:
        timed = len(baseline.timings)
        is_timed = timed and round(_spread(baseline.timings), 4) == figures.step_spread
        yield f"the {f'{timed} timed' if is_timed else 'recorded'} steps vary by {figures.step_spread:.0%}"
    is_large = figures.overhead_share > (_LARGE_TIMED_OVERHEAD if len(baseline.timings) else _LARGE_OVERHEAD)
    if is_large or (baseline.host_is_estimated and width > _HOST_MATTERS):
        yield f"{figures.overhead_share:.0%} of the recorded step was the profiler"
    if abs(figures.timing_disagreement or 0) > DISAGREEMENT:
        yield f"the replay is {abs(figures.timing_disagreement or 0):.0%} off the timed step"
    if baseline.error > POOR_REPLAY:
        yield "the replay does not match the recording"
    if baseline.unexplained_share > POOR_REPLAY:
        yield "part of the step is unexplained waiting"
