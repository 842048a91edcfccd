"""Ties the Python stacks that the recorder took to the API calls that blocked.

The recorder leaves three kinds of mark:

    around     [ torch.cuda.synchronize() ]           spans the call, and owns all that is in it
    after      x.item() |                             one for each stream sync, once the operator has returned
    backward   loss.backward() |                      one for each stream sync of the autograd threads
"""

import numpy as np
from msgspec import Struct

from syncscope.graph.structure.nesting import Nesting
from syncscope.read.pytorch.recorded import MarkedRecording, ThreadMarks
from syncscope.trace import Ints, Kind, Mask, Role, Trace

_CLOCK = "syncscope::clock#"


class _Marks(Struct, frozen=True):
    site: Ints
    start: Ints
    end: Ints


def site_of_calls(trace: Trace, calls: Ints, nesting: Nesting) -> Ints:
    """For each API call, its index into `trace.recording.sites`, or -1 where the recording does not tell."""
    recording = trace.recording
    if not isinstance(recording, MarkedRecording) or not (offsets := _clock_offsets(trace, recording.clock)):
        return np.full(len(calls), -1)

    api = np.flatnonzero(trace.kind == Kind.API)
    # The middle of a call is on the right side of a mark even where the two clocks differ a little.
    middle = (trace.start[api] + trace.end[api]) // 2
    warns = np.isin(trace.role[api], (Role.STREAM_SYNC, Role.COPY_BLOCKING))
    site = np.full(len(api), -1)
    lane_of = {lane.thread: index for index, lane in enumerate(trace.lanes)}
    threads = [thread for thread in recording.threads if any(known in lane_of for known in thread.ids)]
    for thread in threads:
        on_thread = np.isin(trace.lane[api], [lane_of[known] for known in thread.ids if known in lane_of])
        site[on_thread] = _site_around(_marks(thread, "around", offsets), middle[on_thread])
        _claim(site, on_thread & warns, middle, _marks(thread, "after", offsets))
    in_backward = nesting.nearest_to(api, trace.role == Role.BACKWARD) >= 0
    for thread in threads:
        _claim(site, in_backward & warns & (site < 0), middle, _marks(thread, "backward", offsets))
    _spread(trace, api, nesting.outer_op[api], site)

    by_event = np.full(len(trace), -1)
    by_event[api] = site
    return by_event[calls]


def _clock_offsets(trace: Trace, readings: tuple[int, ...]) -> dict[int, int]:
    """Trace time less recorder time, by recorder time: the tightest reading from each end of the window."""
    numbers = {f"{_CLOCK}{number}": number for number in range(len(readings))}
    tightest: dict[bool, tuple[int, int, int]] = {}
    for event in trace.with_role(Role.SITE_MARK).tolist():
        if (number := numbers.get(trace.name_of(event))) is not None:
            start, end = int(trace.start[event]), int(trace.end[event])
            candidate = (end - start, readings[number], (start + end) // 2 - readings[number])
            at_close = number >= len(readings) // 2
            tightest[at_close] = min(candidate, tightest.get(at_close, candidate))
    return dict(sorted((reading, offset) for _, reading, offset in tightest.values()))


def _marks(thread: ThreadMarks, kind: str, offsets: dict[int, int]) -> _Marks:
    rows = sorted((mark.start, mark.end, mark.site) for mark in thread.marks if mark.kind == kind)
    start, end, site = np.array(rows, dtype=np.int64).reshape(-1, 3).T
    offset = np.interp(start, list(offsets), list(offsets.values())).astype(np.int64)
    return _Marks(site, start + offset, end + offset)


def _site_around(marks: _Marks, times: Ints) -> Ints:
    if not len(marks.site):
        return np.full(len(times), -1)
    mark = np.searchsorted(marks.start, times, side="right") - 1
    return np.where((mark >= 0) & (times <= marks.end[mark]), marks.site[mark], -1)


def _claim(site: Ints, candidates: Mask, middle: Ints, marks: _Marks) -> None:
    """N marks in a row at one site own the last N syncs before them. Earlier syncs gave no warning."""
    syncs = np.flatnonzero(candidates)
    syncs = syncs[np.argsort(middle[syncs], kind="stable")]
    syncs_before = np.searchsorted(middle[syncs], marks.start)
    floor = top = reach = 0
    owner = -1
    for count, marked in zip(syncs_before.tolist(), marks.site.tolist(), strict=True):
        if count > top:
            floor, top, reach, owner = top, count, count, marked
        if marked == owner and reach > floor:
            reach -= 1
            site[syncs[reach]] = marked


def _spread(trace: Trace, api: Ints, operator: Ints, site: Ints) -> None:
    """One operator is one line, so its copies and its silent syncs, such as cuSOLVER's, share the site."""
    # A thread that the profiler does not know has no operators. There a copy goes with the sync right after it.
    order = np.argsort(trace.lane[api], kind="stable")
    first, second = order[:-1], order[1:]
    paired = (
        (trace.lane[api[first]] == trace.lane[api[second]])
        & (trace.role[api[first]] == Role.COPY_ASYNC)
        & (trace.role[api[second]] == Role.STREAM_SYNC)
        & (operator[first] < 0)
        & (site[first] < 0)
    )
    site[first[paired]] = site[second[paired]]

    known = (operator >= 0) & (site >= 0)
    lowest, highest = np.full(len(trace), np.iinfo(np.int64).max), np.full(len(trace), -1)
    np.minimum.at(lowest, operator[known], site[known])
    np.maximum.at(highest, operator[known], site[known])
    # A tensor subclass can run several lines of Python inside one operator.
    shared = (operator >= 0) & (lowest[operator] == highest[operator])
    site[shared] = highest[operator[shared]]
