"""Each step's number, kind and cause, for the charts of step times."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from syncscope.analysis.prediction import Diagnoses
from syncscope.findings.report import StepReport
from syncscope.graph import Graph
from syncscope.graph.long_run.whole_run import Point, WholeRun

Cause = tuple[str | None, str | None]  # A short phrase, and the id of its finding
WARM_UP = "warm-up"
_LONGER = 1.15


def with_causes(steps: Sequence[StepReport], graph: Graph, diagnoses: Diagnoses) -> list[StepReport]:
    kinds = dict.fromkeys(graph.steps.warm_up, WARM_UP) | dict.fromkeys(graph.steps.warm.tolist(), "usual")
    kinds |= {step: kind.name for kind in graph.steps.kinds for step in kind.members.tolist()}
    warm_up = next((key for key, each in diagnoses.items() if each.rule.category == WARM_UP), None)
    causes: dict[int, Cause] = dict.fromkeys(graph.steps.warm_up, ("Warm-up", warm_up))
    usual = np.sort(graph.periods)[(len(steps) - 1) // 2]
    # The cause that costs most comes last, and so stays.
    for key, diagnosis in sorted(diagnoses.items(), key=lambda each: each[1].lost_ns):
        if diagnosis.slows:
            causes |= dict.fromkeys(diagnosis.slows.in_trace.tolist(), (diagnosis.slows.cause, key))
        elif len(diagnosis.syncs):
            has_it = graph.steps.count(graph.syncs.start[diagnosis.syncs]) > 0
            longer = np.flatnonzero(has_it & (np.diff(graph.steps.bounds) > _LONGER * usual) & (has_it.mean() <= 0.5))
            causes = dict.fromkeys(longer.tolist(), (diagnosis.advice.title or diagnosis.rule.title, key)) | causes
    found = (causes.get(at, (None, None)) for at in range(len(steps)))
    return [
        replace(step, kind=kinds.get(at), cause=cause, finding=key)
        for at, (step, (cause, key)) in enumerate(zip(steps, found, strict=True))
    ]


def cause_in_run(point: Point, run: WholeRun, diagnoses: Diagnoses) -> Cause:
    if point.longest_ns < _LONGER * run.median_step_ns:
        return None, None
    steps = range(point.first_step, point.first_step + point.steps)
    stalls = [
        (stall.usual_ns, each.slows.cause, key)
        for key, each in diagnoses.items()
        if each.slows
        for stall in each.slows.in_run
        if stall.falls_in(steps)
    ]
    if stalls:
        return max(stalls)[1:]
    return "Warm-up" if point.first_step < run.warm_up_steps else None, None
