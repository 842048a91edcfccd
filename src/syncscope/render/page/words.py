"""Small pieces that all parts of the page share. A `tone` is the name of a colour."""

from typing import Any

from syncscope.findings.report import WORTHWHILE, TraceReport
from syncscope.render.plain import speedup_text

Json = dict[str, Any]

_BOUNDS = {
    "sync": "Limited by host syncs",
    "launch-queue": "Limited by the launch queue",
    "input": "Limited by the input pipeline",
    "host": "Limited by the host",
    "communication": "Limited by communication",
    "gpu": "Limited by the GPU",
    "unknown": "The trace cannot tell",
}


def chip(text: str, tone: str | None = None) -> Json:
    return {"text": text, "tone": tone}


def badge(bound: str) -> Json:
    return chip(_BOUNDS.get(bound, bound), {"gpu": "good", "unknown": None}.get(bound, "warn"))


def pays(speedup: float | None) -> bool:
    return speedup is not None and speedup >= WORTHWHILE


def gain_chip(speedup: float | None) -> Json | None:
    return None if speedup is None else chip(speedup_text(speedup), "good" if pays(speedup) else None)


def range_text(span: tuple[float, float]) -> str:
    return " to ".join(map(speedup_text, span))


def has_steps(trace: TraceReport) -> bool:
    return trace.step_source != "none"


def per_step(trace: TraceReport) -> str:
    """What follows a time that is one step's, or else the whole trace's."""
    return "a step" if has_steps(trace) else "in all"
