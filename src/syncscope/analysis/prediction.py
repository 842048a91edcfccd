"""Puts the replay's figures on the findings."""

from dataclasses import dataclass

import numpy as np

from syncscope.findings.report import HOST_SYNC, WORTHWHILE, PlanStep
from syncscope.replay.model import Gain, Replay
from syncscope.replay.plan import make_plan
from syncscope.rules.base import Diagnosis
from syncscope.trace import NS_PER_MS

# A sync gains at most about the time that it blocks. Below this share of the step, that bound is close enough, and it
# leaves at most a few hundred findings to replay one by one.
_NEGLIGIBLE_SHARE = 0.003
_ALWAYS_REPLAYED = 64


@dataclass(frozen=True)
class Predictions:
    replay: Replay
    remedy_of: dict[str, int]
    by_category: dict[str, Gain]  # With all findings of a category fixed
    plan: list[PlanStep]


def gpu_step_ns(replay: Replay) -> float:
    """The time in which some GPU works on a step, which no change on the host can beat."""
    work, rows = replay.script.graph.work, replay.script.device.work
    return work.spans(rows).total / len(replay.script.steps)


def predict(replay: Replay, diagnoses: dict[str, Diagnosis]) -> Predictions:
    """Sets the gain, the range and `harmless` of each finding that has a remedy."""
    graph = replay.script.graph
    fixable = [each for each in diagnoses.values() if each.remedy is not None]
    findings = [each.finding for each in fixable]
    window = graph.steps.span(replay.script.steps)
    replayed = [number for number, each in enumerate(fixable) if window.holds(graph.trace.start[each.events]).any()]
    priced = sorted(replayed, key=lambda number: -findings[number].blocked_ms)
    categories: dict[str, list[int]] = {HOST_SYNC: []}
    for number, finding in enumerate(findings):
        categories.setdefault(finding.category, []).append(number)

    alone: dict[int, Gain] = {}
    for number in priced[_ALWAYS_REPLAYED:]:
        share = findings[number].blocked_ms * NS_PER_MS / len(graph.steps) / replay.step_ns
        if share < _NEGLIGIBLE_SHARE and findings[number].category == HOST_SYNC:
            alone[number] = Gain(replay.step_ns / (1 + share / 2), 1 + share / 2, 1, 1 + 2 * share)
    singles = [number for number in priced if number not in alone]
    gains = replay.gains([*categories.values(), *([number] for number in singles)])
    alone.update(zip(singles, gains[len(categories) :], strict=True))
    for number, gain in alone.items():
        findings[number].predicted_speedup, findings[number].speedup_range = rounded(gain)

    promising = sorted(priced, key=lambda number: (-round(alone[number].speedup, 2), -findings[number].blocked_ms))
    # A CUDA graph is the hardest fix, and cannot be captured across a sync.
    graphs = categories.get("launch-bound", [])
    stages = make_plan(replay.steps_ns, [number for number in promising if number not in graphs], graphs)
    planned = {number for stage in stages for number in stage.fixes}
    for number in priced:
        findings[number].harmless = number not in planned and alone[number].speedup < WORTHWHILE
    for number in set(range(len(findings))) - set(replayed):
        outside = not findings[number].steps_seen
        findings[number].cause += (
            " It happens only outside the steps." if outside else " It is not in the replayed steps."
        )
        findings[number].harmless = outside

    plan = [
        PlanStep(
            findings=[findings[number].id for number in stage.fixes],
            step_ms=to_ms(stage.step_ns),
            cumulative_speedup=round(replay.step_ns / stage.step_ns, 4),
            best_alone_speedup=round(stage.best_alone, 4),
        )
        for stage in stages
    ]
    remedy_of = {finding.id: number for number, finding in enumerate(findings)}
    return Predictions(replay, remedy_of, dict(zip(categories, gains, strict=False)), plan)


def rounded(gain: Gain) -> tuple[float, tuple[float, float]]:
    speedup = max(gain.speedup, 1)
    return round(speedup, 4), (round(min(gain.low, speedup), 4), round(max(gain.high, speedup), 4))


def to_ms(ns: float | np.number) -> float:
    return round(float(ns) / NS_PER_MS, 6)
