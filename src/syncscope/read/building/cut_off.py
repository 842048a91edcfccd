"""Finds the stretch of time that a cut-off trace holds whole.

Kineto writes every operator first, and then the calls and kernels, one thread's buffer at a time and not always in
order of time. A cut therefore leaves operators whose calls are missing, which would pass for an idle GPU:

    operators   |step 1  |step 2  |step 3  |
    backward      ..       ..       ..
    main        ..  ..   ..  ..   .            <- cut
    whole       ------------------
"""

import numpy as np

from syncscope.read.building.builder import DROPPED, TraceBuilder
from syncscope.trace import Anomaly, Ints, Kind, Role

_NEVER = np.iinfo(np.int64).max
_STARTS_WORK = (Role.LAUNCH, Role.GRAPH_LAUNCH, Role.COPY_ASYNC, Role.COPY_BLOCKING, Role.FILL)
_HARMLESS_SHARE = 0.05  # Of the calls. CUPTI leaves the odd kernel without a time, and the rest is sound.


def _nothing_whole(
    cause: str = "The cut", reason: str = "the file is cut off before the end of its first step"
) -> Anomaly:
    rest = "The syncs that remain are real, but the bottleneck and speedups are unknown."
    return Anomaly("no-whole-step", f"{cause} left no step complete. {rest}", True, reason)


def keep_whole_part(builder: TraceBuilder) -> None:
    table = builder.table
    call_starts = np.sort(table.start[builder.kind == Kind.API])
    holes = sorted(_holes(builder)) if len(call_starts) else []
    if not holes:
        return
    begins = np.maximum.accumulate([-_NEVER, *(end for _, end in holes)])
    ends = np.array([*(start for start, _ in holes), _NEVER])
    calls_held = np.searchsorted(call_starts, ends) - np.searchsorted(call_starts, begins)
    best = calls_held.argmax()
    if calls_held[best] * 20 < len(call_starts):
        builder.anomalies.append(_nothing_whole())
    else:
        _keep_between(builder, int(begins[best]), int(ends[best]))


def keep_timed_part(builder: TraceBuilder) -> None:
    """Where a stretch of calls or work lost its times, its operators would pass for an idle GPU too. Correlation ids
    rise with time, so they tell where that stretch lay."""
    table = builder.table
    if not len(builder.untimed):
        return
    calls = np.flatnonzero((builder.kind == Kind.API) & (table.correlation >= 0))
    calls = calls[~np.isin(table.correlation[calls], builder.untimed)]
    lost = np.unique(builder.untimed)
    if len(lost) < max(3, _HARMLESS_SHARE * len(calls)) or not len(calls):
        return
    calls = calls[np.argsort(table.correlation[calls], kind="stable")]
    cuts = np.unique([0, *np.searchsorted(table.correlation[calls], lost), len(calls)])
    longest = np.diff(cuts).argmax()
    sound = calls[cuts[longest] : cuts[longest + 1]]
    before, after = _operators_around(builder, sound)
    begin = before if lost[0] < table.correlation[sound[0]] else -_NEVER
    end = after if lost[-1] > table.correlation[sound[-1]] else _NEVER
    steps = np.flatnonzero(builder.role == Role.STEP)
    holds_a_step = ((table.start[steps] >= begin) & (builder.end(steps) <= end)).any()
    if holds_a_step if len(steps) else 4 * len(sound) > len(calls):
        _keep_between(builder, begin, end)
        message = "The report covers only the longest stretch in which every call and kernel has its time."
        builder.anomalies.append(Anomaly("untimed-stretch", message, lowers_confidence=True))
    else:
        builder.anomalies.append(_nothing_whole("The lost times", "every step has events that lost their times"))


def _operators_around(builder: TraceBuilder, calls: Ints) -> tuple[int, int]:
    """When the last operator that makes calls ended before these, and when the first began after them."""
    table, starts = builder.table, np.sort(builder.table.start[calls])
    first, last = int(starts[0]), int(builder.end(calls).max())
    operators = np.flatnonzero(builder.kind == Kind.OP)
    holds_one = np.searchsorted(starts, table.start[operators]) < np.searchsorted(starts, builder.end(operators))
    operators = operators[np.isin(table.label[operators], table.label[operators[holds_one]])]
    earlier, later = builder.end(operators)[builder.end(operators) <= first], table.start[operators]
    later = later[later >= last]
    return int(earlier.max()) if len(earlier) else first, int(later.min()) if len(later) else last


def keep_until_work_ends(builder: TraceBuilder) -> None:
    """XLA writes one thread or stream after another, so a cut leaves launches whose kernels are missing."""
    table = builder.table
    launches = np.flatnonzero((builder.role == Role.LAUNCH) | (builder.role == Role.GRAPH_LAUNCH))
    has_work = np.isin(table.correlation[launches], table.correlation[builder.on_gpu])
    # The last launch that has any kernels may have lost some.
    if has_work.any() and (last := table.start[launches[has_work]].max()) < table.start[launches].max():
        _keep_between(builder, -_NEVER, int(last))


def _holes(builder: TraceBuilder) -> list[tuple[int, int]]:
    """The stretches in which some thread's calls are missing."""
    table = builder.table
    calls, operators = _by_lane(builder, Kind.API), _by_lane(builder, Kind.OP)
    launches_work = np.zeros(len(builder.names), bool)
    for lane in calls.keys() & operators.keys():
        launches = table.start[calls[lane][np.isin(builder.role[calls[lane]], _STARTS_WORK)]]
        rows = operators[lane]
        holds_one = np.searchsorted(launches, table.start[rows]) < np.searchsorted(launches, builder.end(rows))
        launches_work[table.label[rows[holds_one]]] = True

    holes = []
    for lane, rows in operators.items():
        if lane in calls:
            holes += _holes_between(builder, calls[lane], rows[launches_work[table.label[rows]]])
        elif (table.sequence[rows] >= 0).any():  # A thread that runs the model, forward or backward
            holes.append((int(table.start[rows[0]]), int(builder.end(rows).max())))
    return holes


def _holes_between(builder: TraceBuilder, calls: Ints, launchers: Ints) -> list[tuple[int, int]]:
    """Gaps in one thread's calls that hold operators which launch work elsewhere in the trace."""
    starts = builder.table.start[calls]
    gap = np.searchsorted(starts, builder.table.start[launchers])
    unserved = np.bincount(gap[gap == np.searchsorted(starts, builder.end(launchers))], minlength=len(calls) + 1)
    # Nothing is missing between calls that follow each other in the file. Those gaps show how many such operators
    # launch nothing anyway, as on CPU tensors.
    is_sound = np.concatenate([[False], np.diff(np.searchsorted(np.sort(calls), calls)) == 1, [False]])
    opens, closes = np.append(-_NEVER, builder.end(calls)), np.append(starts, _NEVER)
    is_hole = ~is_sound & (unserved > unserved[is_sound].max(initial=0))
    return list(zip(opens[is_hole].tolist(), closes[is_hole].tolist(), strict=True))


def _by_lane(builder: TraceBuilder, kind: Kind) -> dict[int, Ints]:
    rows = np.flatnonzero(builder.kind == kind)
    rows = rows[np.lexsort((builder.table.start[rows], builder.lane[rows]))]
    groups = np.split(rows, np.flatnonzero(np.diff(builder.lane[rows])) + 1)
    return {int(builder.lane[group[0]]): group for group in groups if len(group)}


def _keep_between(builder: TraceBuilder, begin: int, end: int) -> None:
    table, kind = builder.table, builder.kind
    finish = table.start + table.duration
    is_outside = (table.start >= end) | (finish < begin)
    # Work runs after its launch, so it can start beyond the end and still belong.
    is_outside[builder.on_gpu & np.isin(table.correlation, table.correlation[(kind == Kind.API) & ~is_outside])] = False
    is_partial = builder.on_host & ~is_outside & ((table.start < begin) | (finish > end))
    is_step = builder.role == Role.STEP
    if (is_step & ~is_outside & ~is_partial).any():
        is_outside |= is_step & is_partial
    elif is_step.any():
        builder.anomalies.append(_nothing_whole())
    kind[is_outside] = DROPPED
    table.start[is_partial] = np.maximum(table.start[is_partial], begin)
    table.duration[is_partial] = np.minimum(finish[is_partial], end) - table.start[is_partial]
