"""What the page draws of idle time and of memory."""

from collections.abc import Iterable

from syncscope.findings.breakdown import MemoryCurve
from syncscope.findings.report import TraceReport
from syncscope.findings.units import ms, size
from syncscope.render.page.words import Json
from syncscope.render.sections.idle import idle_causes, usual_idle
from syncscope.render.sections.section import has_steps


def idle_card(trace: TraceReport) -> Json | None:
    """`whole` has the figures that the top of the page gives."""
    if trace.gpu_idle_share is None or not trace.recorded_step_ms:
        return None
    busy_ms = trace.recorded_step_ms * (1 - trace.gpu_idle_share)
    name = "Usual step" if has_steps(trace) else "Whole trace"
    steps = trace.step_details if has_steps(trace) and len(trace.step_details) > 1 else []
    return {
        "causes": idle_causes(trace),
        "whole": _row(name, trace.recorded_step_ms, busy_ms, ((each.cause, each.ms) for each in usual_idle(trace))),
        "steps": [
            _row(f"Step {number:,}", step.duration_ms, step.gpu_busy_ms, ((each.cause, each.ms) for each in step.idle))
            | {"start_ms": step.start_ms}
            for number, step in enumerate(steps, start=trace.first_step)
        ],
    }


def _row(name: str, duration_ms: float, busy_ms: float, idle: Iterable[tuple[str, float]]) -> Json:
    """Parts are milliseconds by the name of their colour."""
    parts = {"kernel": busy_ms}
    for cause, time in idle:
        parts[f"idle-{cause}"] = parts.get(f"idle-{cause}", 0) + time
    return {"name": name, "ms": duration_ms, "busy": f"{busy_ms / (duration_ms or 1):.0%}", "parts": parts}


def memory_chart(curve: MemoryCurve) -> Json:
    return {
        "title": "Memory",
        "hint": f"Allocated on GPU {curve.device}, over one step with the profiler on.",
        "points": list(zip(curve.times_ms, curve.allocated_bytes, strict=True)),
        "top": curve.peak_bytes,
        "top_label": f"Peak {size(curve.peak_bytes)}",
        "ends": ["0 ms", ms(curve.times_ms[-1])],
    }
