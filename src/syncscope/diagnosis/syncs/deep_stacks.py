"""Keeps a report small where a recursion has a sync on each level, so that its stacks grow with the depth squared."""

from collections.abc import Iterable

from msgspec.structs import replace

from syncscope.findings.report import Frame
from syncscope.graph.attribution.code_locations import Place

_ORDINARY_DEPTH = 200
_MOST_DEEP_FRAMES = 20_000  # In all the stacks that are deeper than that
_OUTERMOST, _INNERMOST = 8, 16


def are_too_deep(places: Iterable[Place]) -> bool:
    return sum(len(place.stack) for place in places if len(place.stack) > _ORDINARY_DEPTH) > _MOST_DEEP_FRAMES


def without_middle(place: Place) -> Place:
    """An ordinary stack stays whole."""
    stack = place.stack
    if len(stack) <= _ORDINARY_DEPTH:
        return place
    gap = Frame(file="...", function=f"<{len(stack) - _OUTERMOST - _INNERMOST} frames left out>", line=0)
    return replace(place, stack=(*stack[:_OUTERMOST], gap, *stack[-_INNERMOST:]))
