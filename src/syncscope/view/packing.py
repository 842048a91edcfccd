"""A timeline in the compact form that the front end unpacks. Times are nanoseconds; starts are differences."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from syncscope.graph import Graph
from syncscope.graph.arrays import NONE, changes, distinct, runs
from syncscope.graph.spans import Spans
from syncscope.trace import Ints
from syncscope.view.detail import Slices, choose_grain, join
from syncscope.view.lines import Group, Times

Json = dict[str, Any]

_LONGEST_NAME = 300


def clipped(name: str) -> str:
    """Kernel names run to thousands of characters."""
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…"


def pack_timeline(groups: Sequence[Group], names: Sequence[str], budget: int, sharp: Spans) -> Json:
    """About `budget` slices at most. Those within `sharp` are never joined."""
    layers = [slices for group in groups for line in group.lines for slices in line.layers]
    whole = _occurrences(layers, budget // 4)
    grain = choose_grain([each for each in layers if id(each) not in whole], budget - sum(whole.values()), sharp)
    blocks = {id(slices): join(slices, 0 if id(slices) in whole else grain, sharp) for slices in layers}
    used = distinct(np.concatenate([NONE, *(each.name for each in blocks.values())]))

    def pack(slices: Slices) -> Json:
        joined = blocks[id(slices)]
        packed = {
            "style": slices.style,
            "finding": slices.finding,
            "start_steps": _steps(joined.start),
            "durations": (joined.end - joined.start).tolist(),
            "names": np.searchsorted(used, joined.name).tolist(),
        }
        if len(joined.start) < len(slices):
            packed |= {"counts": joined.count.tolist(), "busy": joined.busy.tolist()}
        return packed

    return {
        "start": min((int(slices.start[0]) for slices in layers), default=0),
        "end": max((int(slices.end.max()) for slices in layers), default=0),
        "grain": grain,
        "names": [clipped(names[index]) for index in used],
        "groups": [
            vars(group) | {"lines": [vars(line) | {"layers": list(map(pack, line.layers))} for line in group.lines]}
            for group in groups
            if group.lines
        ],
    }


def _occurrences(layers: Sequence[Slices], budget: int) -> dict[int, int]:
    """The sizes, by `id`, of the layers of findings that are never joined, so that each occurrence can be selected."""
    marks = sorted((each for each in layers if each.style in ("wait", "mark")), key=len)
    totals = accumulate(map(len, marks))
    return {id(each): len(each) for each, total in zip(marks, totals, strict=True) if total <= budget}


def pack_queue(graph: Graph, times: Times, budget: int) -> Json | None:
    """How many launches are unfinished, over time. Past the budget, each stretch keeps its peak and its last value."""
    work = graph.work
    first, last = runs(changes(graph.queue.entry))
    kept = (work.call[first] >= 0) & times.shown[work.call[first]]
    if not kept.any():
        return None
    joins = times.start[work.call[first[kept]]]
    leaves = np.where(
        times.shown[work.event[last[kept]]], times.end[work.event[last[kept]]], times.end[times.shown].max()
    )
    time = np.concatenate([joins, np.maximum(leaves, joins)])
    order = np.argsort(time, kind="stable")
    time, depth = time[order], np.cumsum(np.where(order < len(joins), 1, -1))
    if len(time) > budget:
        begins, ends = runs(changes((time - time[0]) // (2 * (time[-1] - time[0]) // budget + 1)))
        time = np.column_stack([time[begins], time[ends]]).ravel()
        depth = np.column_stack([np.maximum.reduceat(depth, begins), depth[ends]]).ravel()
    return {"time_steps": _steps(time), "depths": depth.tolist(), "peak": int(depth.max())}


def _steps(times: Ints) -> list[int]:
    steps: list[int] = np.diff(times, prepend=0).tolist()
    return steps
