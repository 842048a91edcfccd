"""Small pieces that all parts of the page share. A `tone` is the name of a colour."""

from typing import Any

from syncscope.render.plain import speedup_text
from syncscope.render.sections.items import Speedup, pays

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
_HOLDUPS = {"stage": "Limited by a slow stage", "rank": "Limited by a late rank"}


def chip(text: str, tone: str | None = None) -> Json:
    return {"text": text, "tone": tone}


def badge(bound: str, held_up_by: str | None = None) -> Json:
    if held_up_by in _HOLDUPS:
        return chip(_HOLDUPS[held_up_by], "warn")
    return chip(_BOUNDS.get(bound, bound), {"gpu": "good", "unknown": None}.get(bound, "warn"))


def gain_chip(speedup: Speedup | None) -> Json | None:
    return None if speedup is None else chip(str(speedup), "good" if pays(speedup.factor) else None)


def range_text(span: tuple[float, float]) -> str:
    return " to ".join(map(speedup_text, span))
