"""Finds the end of a sync of which the recorder heard only the beginning, in the profiler's results."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import Any

CLOCK = "syncscope::clock#"

_WARNED_CALLS = ("cudaStreamSynchronize", "hipStreamSynchronize", "hipMemcpyWithStream")
_MARGIN_NS = 2_000  # For the error between the two clocks
_THREAD_BITS = 0xFFFFFFFF


class SyncEnds:
    """Times are on the recorder's clock, of which reading N was taken inside the annotation CLOCK + N."""

    def __init__(self, results: Any, clock: Sequence[int]) -> None:
        self._results = results
        self._clock = clock

    def first_after(self, thread_ids: Sequence[int], time: int) -> int:
        """`time` itself where the thread has no later sync."""
        later = (self._ends.get(thread & _THREAD_BITS, []) for thread in thread_ids)
        found = [ends[index] for ends in later if (index := bisect_right(ends, time + _MARGIN_NS)) < len(ends)]
        return min(found) + _MARGIN_NS if found else time

    @cached_property
    def _ends(self) -> dict[int, list[int]]:
        readings, syncs = [], []
        for event in self._results.events():
            name = event.name()
            if name in _WARNED_CALLS:
                syncs.append((sum(_span(event)), event.device_resource_id() & _THREAD_BITS))
            elif name.startswith(CLOCK):
                number, (start, duration) = int(name.removeprefix(CLOCK)), _span(event)
                readings.append((2 * number >= len(self._clock), duration, start + duration // 2, self._clock[number]))
        # The tightest reading at each end of the window, since the clocks drift.
        opening, closing = (min((each for each in readings if each[0] is late), default=None) for late in (False, True))
        if opening is None or closing is None:
            return {}
        rate = (closing[3] - opening[3]) / max(closing[2] - opening[2], 1)
        ends: dict[int, list[int]] = {}
        for end, thread in sorted(syncs):
            ends.setdefault(thread, []).append(opening[3] + round((end - opening[2]) * rate))
        return ends


def _span(event: Any) -> tuple[int, int]:
    if hasattr(event, "start_ns"):
        return event.start_ns(), event.duration_ns()
    return event.start_us() * 1000, event.duration_us() * 1000
