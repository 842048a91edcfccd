"""Counts what does not fit together in a trace."""

from collections.abc import Iterator

import numpy as np

from syncscope.findings.units import counted
from syncscope.graph.arrays import look_up
from syncscope.graph.loop.steps import Steps
from syncscope.graph.structure.work import Work
from syncscope.graph.waiting.hidden_waits import UNSEEN_WAITS
from syncscope.read.pytorch.recorded import MarkedRecording
from syncscope.trace import Anomaly, Kind, Role, Trace


def link_anomalies(trace: Trace, work: Work) -> Iterator[Anomaly]:
    launches = trace.with_role(Role.LAUNCH, Role.GRAPH_LAUNCH)
    if not len(work.linked):
        if not any(anomaly.reason for anomaly in trace.anomalies):
            yield _unlinked(trace, work, len(launches))
        return

    if orphans := len(work.orphans):
        message = f"{orphans:,} of {len(work):,} pieces of GPU work have no launch in the trace."
        yield Anomaly("missing-launches", message, True)
    lost = launches[~np.isin(launches, work.call) & (trace.correlation[launches] >= 0)]
    lost = lost[look_up(trace.correlation[work.event], work.event, trace.correlation[lost]) < 0]
    after_last = int((lost > work.call.max()).sum())
    if after_last > 0.02 * len(launches):
        message = (
            f"GPU recording stops early: the last {after_last:,} launches have no kernels, and their steps are left "
            f"out. {trace.profiler.to_record_longer}"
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
        message = f"The trace has no CPU operators, so syncs have no names. {trace.profiler.to_record_operators}"
        yield Anomaly("no-operators", message)


def _unlinked(trace: Trace, work: Work, launches: int) -> Anomaly:
    if len(work):
        message = "No GPU work is linked to a host call, so the host's part is unknown."
        return Anomaly("no-launches", message, True, "none of its GPU work is linked to a launch on the host")
    seen = f"{launches:,} launches but no GPU work" if launches else "no GPU activity"
    reason = "it has no GPU activity, so record again on a GPU, with its activity switched on"
    return Anomaly("no-gpu-activity", f"The trace has {seen}. {trace.profiler.to_record_gpu}", True, reason)


def step_anomalies(steps: Steps) -> Iterator[Anomaly]:
    if steps.lost_labels:
        message = (
            f"The step numbers skip {counted(steps.lost_labels, 'step')} in which the program went on. The time "
            "between the labels counts as those steps."
        )
        yield Anomaly("lost-step-label", message, True)


def recording_anomalies(trace: Trace) -> Iterator[Anomaly]:
    if not isinstance(recording := trace.recording, MarkedRecording):
        return
    if recording.run_is_damaged:
        message = "The recorder's data on the whole run is damaged, so rare syncs and stalls are missing. Record again."
        yield Anomaly(UNSEEN_WAITS, message)
    if recording.timed_after_profiler and recording.unprofiled_step_ns:
        message = (
            "The steps were timed after a profiler had run, which slows later launches even after it has stopped. A "
            "step of many small kernels may be up to a third shorter without it; `syncscope bench` times it exactly."
        )
        yield Anomaly("timed-after-profiler", message, True)
