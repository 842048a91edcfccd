"""How often a traced sync comes over the whole run. A window with a slow step in it overstates that."""

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Diagnosis


def run_frequency(context: Context, diagnosis: Diagnosis) -> float | None:
    """Its rate in the run over its rate in the trace. None where it is alike in every step, or was not counted."""
    run, stack = context.whole_run, diagnosis.place.stack
    if run is None or not stack or not len(diagnosis.syncs) or np.ptp(step_counts(context, diagnosis)) == 0:
        return None
    line = stack[-1].file, stack[-1].line
    same = [each for each in run.syncs if each.stack and (each.stack[-1].file, each.stack[-1].line) == line]
    if location := diagnosis.place.location:
        same = [each for each in same if each.location and each.location.line == location.line] or same
    in_trace = sum(each.window_count_per_step for each in same)
    return sum(each.count_per_step for each in same) / in_trace if in_trace else None


def step_counts(context: Context, diagnosis: Diagnosis) -> np.ndarray:
    graph = context.graph
    return graph.steps.count(graph.trace.start[diagnosis.events])
