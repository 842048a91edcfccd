"""Finds the stretch of time that a cut-off trace holds whole.

Kineto writes every operator first, and then the calls and kernels, one thread's buffer at a time and not always in
order of time. A cut therefore leaves operators whose calls are missing, which would pass for an idle GPU:

    operators   |step 1  |step 2  |step 3  |
    backward      ..       ..       ..
    main        ..  ..   ..  ..   .            <- cut
    whole       ------------------
"""

import numpy as np

from syncscope.read.draft import DROPPED, Draft
from syncscope.trace import Anomaly, Ints, Kind, Role

_NEVER = np.iinfo(np.int64).max
_STARTS_WORK = (Role.LAUNCH, Role.GRAPH_LAUNCH, Role.COPY_ASYNC, Role.COPY_BLOCKING, Role.FILL)
_HARMLESS_SHARE = 0.05  # Of the calls. CUPTI leaves the odd kernel without a time, and the rest is sound.


def _nothing_whole(
    cause: str = "The cut", reason: str = "the file is cut off before the end of its first step"
) -> Anomaly:
    rest = "The syncs that remain are real, but the bottleneck and speedups cannot be told."
    return Anomaly("no-whole-step", f"{cause} left no step complete. {rest}", True, reason)


def keep_whole_part(draft: Draft) -> None:
    table = draft.table
    call_starts = np.sort(table.start[draft.kind == Kind.API])
    holes = sorted(_holes(draft)) if len(call_starts) else []
    if not holes:
        return
    begins = np.maximum.accumulate([-_NEVER, *(end for _, end in holes)])
    ends = np.array([*(start for start, _ in holes), _NEVER])
    calls_held = np.searchsorted(call_starts, ends) - np.searchsorted(call_starts, begins)
    best = calls_held.argmax()
    if calls_held[best] * 20 < len(call_starts):
        draft.anomalies.append(_nothing_whole())
    else:
        _keep_between(draft, int(begins[best]), int(ends[best]))


def keep_timed_part(draft: Draft) -> None:
    """Where a stretch of calls or work lost its times, its operators would pass for an idle GPU too. Correlation ids
    rise with time, so they tell where that stretch lay."""
    table = draft.table
    if not len(draft.untimed):
        return
    calls = np.flatnonzero((draft.kind == Kind.API) & (table.correlation >= 0))
    calls = calls[~np.isin(table.correlation[calls], draft.untimed)]
    lost = np.unique(draft.untimed)
    if len(lost) < max(3, _HARMLESS_SHARE * len(calls)) or not len(calls):
        return
    calls = calls[np.argsort(table.correlation[calls], kind="stable")]
    cuts = np.unique([0, *np.searchsorted(table.correlation[calls], lost), len(calls)])
    longest = np.diff(cuts).argmax()
    sound = calls[cuts[longest] : cuts[longest + 1]]
    before, after = _operators_around(draft, sound)
    begin = before if lost[0] < table.correlation[sound[0]] else -_NEVER
    end = after if lost[-1] > table.correlation[sound[-1]] else _NEVER
    steps = np.flatnonzero(draft.role == Role.STEP)
    holds_a_step = ((table.start[steps] >= begin) & (draft.end(steps) <= end)).any()
    if holds_a_step if len(steps) else 4 * len(sound) > len(calls):
        _keep_between(draft, begin, end)
        message = "The report covers only the longest stretch in which every call and kernel has its time."
        draft.anomalies.append(Anomaly("untimed-stretch", message, lowers_confidence=True))
    else:
        draft.anomalies.append(_nothing_whole("The lost times", "every step has events that lost their times"))


def _operators_around(draft: Draft, calls: Ints) -> tuple[int, int]:
    """When the last operator that makes calls ended before these, and when the first began after them."""
    table, starts = draft.table, np.sort(draft.table.start[calls])
    first, last = int(starts[0]), int(draft.end(calls).max())
    operators = np.flatnonzero(draft.kind == Kind.OP)
    holds_one = np.searchsorted(starts, table.start[operators]) < np.searchsorted(starts, draft.end(operators))
    operators = operators[np.isin(table.label[operators], table.label[operators[holds_one]])]
    earlier, later = draft.end(operators)[draft.end(operators) <= first], table.start[operators]
    later = later[later >= last]
    return int(earlier.max()) if len(earlier) else first, int(later.min()) if len(later) else last


def keep_until_work_ends(draft: Draft) -> None:
    """XLA writes one thread or stream after another, so a cut leaves launches whose kernels are missing."""
    table = draft.table
    launches = np.flatnonzero((draft.role == Role.LAUNCH) | (draft.role == Role.GRAPH_LAUNCH))
    has_work = np.isin(table.correlation[launches], table.correlation[draft.on_gpu])
    # The last launch that has any kernels may have lost some.
    if has_work.any() and (last := table.start[launches[has_work]].max()) < table.start[launches].max():
        _keep_between(draft, -_NEVER, int(last))


def _holes(draft: Draft) -> list[tuple[int, int]]:
    """The stretches in which some thread's calls are missing."""
    table = draft.table
    calls, operators = _by_lane(draft, Kind.API), _by_lane(draft, Kind.OP)
    launches_work = np.zeros(len(draft.names), bool)
    for lane in calls.keys() & operators.keys():
        launches = table.start[calls[lane][np.isin(draft.role[calls[lane]], _STARTS_WORK)]]
        rows = operators[lane]
        holds_one = np.searchsorted(launches, table.start[rows]) < np.searchsorted(launches, draft.end(rows))
        launches_work[table.label[rows[holds_one]]] = True

    holes = []
    for lane, rows in operators.items():
        if lane in calls:
            holes += _holes_between(draft, calls[lane], rows[launches_work[table.label[rows]]])
        elif (table.sequence[rows] >= 0).any():  # A thread that runs the model, forward or backward
            holes.append((int(table.start[rows[0]]), int(draft.end(rows).max())))
    return holes


def _holes_between(draft: Draft, calls: Ints, launchers: Ints) -> list[tuple[int, int]]:
    """Gaps in one thread's calls that hold operators which launch work elsewhere in the trace."""
    starts = draft.table.start[calls]
    gap = np.searchsorted(starts, draft.table.start[launchers])
    unserved = np.bincount(gap[gap == np.searchsorted(starts, draft.end(launchers))], minlength=len(calls) + 1)
    # Nothing is missing between calls that follow each other in the file. Those gaps show how many such operators
    # launch nothing anyway, as on CPU tensors.
    is_sound = np.concatenate([[False], np.diff(np.searchsorted(np.sort(calls), calls)) == 1, [False]])
    opens, closes = np.append(-_NEVER, draft.end(calls)), np.append(starts, _NEVER)
    is_hole = ~is_sound & (unserved > unserved[is_sound].max(initial=0))
    return list(zip(opens[is_hole].tolist(), closes[is_hole].tolist(), strict=True))


def _by_lane(draft: Draft, kind: Kind) -> dict[int, Ints]:
    rows = np.flatnonzero(draft.kind == kind)
    rows = rows[np.lexsort((draft.table.start[rows], draft.lane[rows]))]
    groups = np.split(rows, np.flatnonzero(np.diff(draft.lane[rows])) + 1)
    return {int(draft.lane[group[0]]): group for group in groups if len(group)}


def _keep_between(draft: Draft, begin: int, end: int) -> None:
    table, kind = draft.table, draft.kind
    finish = table.start + table.duration
    is_outside = (table.start >= end) | (finish < begin)
    # Work runs after its launch, so it can start beyond the end and still belong.
    is_outside[draft.on_gpu & np.isin(table.correlation, table.correlation[(kind == Kind.API) & ~is_outside])] = False
    is_partial = draft.on_host & ~is_outside & ((table.start < begin) | (finish > end))
    is_step = draft.role == Role.STEP
    if (is_step & ~is_outside & ~is_partial).any():
        is_outside |= is_step & is_partial
    elif is_step.any():
        draft.anomalies.append(_nothing_whole())
    kind[is_outside] = DROPPED
    table.start[is_partial] = np.maximum(table.start[is_partial], begin)
    table.duration[is_partial] = np.minimum(finish[is_partial], end) - table.start[is_partial]
