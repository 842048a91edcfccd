"""Where a trace's time goes."""

from collections.abc import Iterable, Mapping

from syncscope.findings.report import StepReport, TraceReport
from syncscope.render.page.words import Json, has_steps


def idle_card(trace: TraceReport) -> Json | None:
    """`whole` has the figures that the top of the page gives. Parts are milliseconds by the name of their colour."""
    if trace.gpu_idle_share is None or not trace.recorded_step_ms:
        return None
    steady = [step for step in trace.step_details if step.period_ms is not None] or trace.step_details
    causes = _idle_parts(steady)
    idle_ms = trace.gpu_idle_share * trace.recorded_step_ms
    # Idle time has causes only while the host is in a step, and the GPU may work on long after that.
    scale = min(1 / len(steady), idle_ms / (sum(causes.values()) or 1))
    parts = {cause: time * scale for cause, time in causes.items()}
    parts["idle-unknown"] = parts.get("idle-unknown", 0) + idle_ms - sum(parts.values())
    name = "Usual step" if has_steps(trace) else "Whole trace"
    steps = trace.step_details if has_steps(trace) and len(trace.step_details) > 1 else []
    return {
        "whole": _row(trace.recorded_step_ms, trace.recorded_step_ms - idle_ms, parts) | {"name": name},
        "steps": [
            _row(step.duration_ms, step.gpu_busy_ms, _idle_parts([step])) | {"start_ms": step.start_ms}
            for step in steps
        ],
    }


def _idle_parts(steps: Iterable[StepReport]) -> dict[str, float]:
    parts: dict[str, float] = {}
    for share in (share for step in steps for share in step.idle):
        parts[f"idle-{share.cause}"] = parts.get(f"idle-{share.cause}", 0) + share.ms
    return parts


def _row(duration_ms: float, busy_ms: float, idle: Mapping[str, float]) -> Json:
    return {"ms": duration_ms, "busy": f"{busy_ms / (duration_ms or 1):.0%}", "parts": {"kernel": busy_ms, **idle}}
