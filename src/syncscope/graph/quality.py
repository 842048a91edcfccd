"""Counts what does not fit together in a trace."""

from collections.abc import Iterator

import numpy as np

from syncscope.findings.units import counted
from syncscope.graph.steps import Steps
from syncscope.graph.work import Work
from syncscope.trace import Anomaly, Kind, Role, Trace

_EXPLAINS_NO_GPU = ("unmodelled-device", "counter-mode", "legacy-profiler", "empty-gpu-planes")
_HOW_TO_RECORD_GPU = (
    "Record on a machine with a GPU and a working CUPTI; with torch.profiler, pass "
    "activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]."
)


def link_anomalies(trace: Trace, work: Work) -> Iterator[Anomaly]:
    launches = trace.with_role(Role.LAUNCH, Role.GRAPH_LAUNCH)
    if not len(work):
        if any(anomaly.code == "truncated" for anomaly in trace.anomalies):
            message = (
                "The profiler writes the GPU's work last, and the cut took all of it. Copy the file again, or let the "
                "program finish writing it."
            )
            yield Anomaly("no-gpu-activity", message, True)
        elif not any(anomaly.code in _EXPLAINS_NO_GPU for anomaly in trace.anomalies):
            seen = f"{len(launches):,} launches but no GPU work" if len(launches) else "no GPU activity"
            advice = (
                _HOW_TO_RECORD_GPU if trace.framework == "torch" else "Profile a run on a GPU, with CUPTI installed."
            )
            yield Anomaly("no-gpu-activity", f"The trace has {seen}. {advice}", True)
        return
    if not len(work.linked):
        yield Anomaly("no-launches", "No GPU work is linked to a host call, so the host's part cannot be told.", True)
        return

    if orphans := len(work.orphans):
        message = f"{orphans:,} of {len(work):,} pieces of GPU work have no launch in the trace."
        yield Anomaly("missing-launches", message, True)
    lost = launches[~np.isin(launches, work.call) & (trace.correlation[launches] >= 0)]
    lost = lost[~np.isin(trace.correlation[lost], trace.correlation[work.event])]
    after_last = int((lost > work.call.max()).sum())
    if after_last > 0.02 * len(launches):
        message = (
            f"GPU recording stops early: the last {after_last:,} launches have no kernels, and their steps are left "
            "out. Record fewer steps, or raise ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB in the file that KINETO_CONFIG names."
        )
        yield Anomaly("gpu-recording-stopped", message, True)
    else:
        after_last = 0
    if unexplained := len(lost) - after_last:
        message = f"{unexplained:,} of {len(launches):,} launches have no kernel in the trace."
        yield Anomaly("missing-kernels", message, True)
    if work.repeated_ids:
        message = (
            f"{work.repeated_ids:,} pieces of GPU work share a correlation id; each went to the last call before it."
        )
        yield Anomaly("repeated-correlation", message, True)
    if work.clock_shift_ns > 20_000:
        message = f"The GPU's clock was {work.clock_shift_ns / 1000:,.0f} µs off the host's, and was aligned with it."
        yield Anomaly("clock-skew", message, True)
    if not ((trace.kind == Kind.OP) | (trace.kind == Kind.ANNOTATION)).any():
        message = "The trace has no CPU operators, so syncs have no names. Add ProfilerActivity.CPU to the activities."
        yield Anomaly("no-operators", message)


def step_anomalies(steps: Steps) -> Iterator[Anomaly]:
    if steps.lost_labels:
        message = (
            f"The step numbers skip {counted(steps.lost_labels, 'step')} in which the program went on. The time "
            "between the labels counts as those steps."
        )
        yield Anomaly("lost-step-label", message, True)
