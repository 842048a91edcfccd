"""The launch queue: how full it was, and which launches it held up.

host  launch 1 … launch 1024 │ launch 1025 waits ……… │ launch 1026 waits …
GPU   kernel 1 ………………………………………………………………………………………… │ kernel 2 ………………………
"""

import numpy as np
from msgspec import Struct

from syncscope.graph.arrays import changes, median, pick, run_heads, run_numbers
from syncscope.graph.spans import Spans
from syncscope.graph.structure.work import Work
from syncscope.trace import Ints, Mask, Role, Trace

DEFAULT_DEPTH = 1024
_SCALES = {"0.25x": 0.25, "0.5x": 0.5, "2x": 2, "4x": 4}
_SLOWEST_LAUNCH_NS = 25_000  # Where most launches take longer, they are blocked
_SMALLEST_DEPTH = 200  # Under a quarter of the default, which is the least that the driver offers


class LaunchQueue(Struct, frozen=True):
    """Arrays have one value for each row of the work."""

    entry: Ints  # Counts launches along the streams; all kernels of a CUDA graph share one
    pending: Ints  # Unfinished launches on the stream when this one returned, itself included
    stalled: Mask  # This launch waited for room
    depth: int
    typical_launch_ns: int

    def making_room(self, work: Work, rows: Ints, depth: Ints) -> Ints:
        """For each row, the work on its stream that must end before a queue of that depth takes its launch."""
        earlier = np.searchsorted(self.entry, self.entry[rows] - depth, side="right") - 1
        return np.where(pick(work.stream, earlier) == work.stream[rows], earlier, -1)


def measure_queue(trace: Trace, work: Work) -> LaunchQueue:
    opens_entry = changes(work.stream, work.call) | (work.call < 0)
    entry = run_numbers(opens_entry)
    called, returned = work.launched, pick(trace.end, work.call, 0)
    finished = work.by_stream_end.last_until(work.stream, returned)
    before_stream = entry[run_heads(changes(work.stream))] - 1
    pending = np.where(work.call >= 0, entry - np.maximum(pick(entry, finished, 0), before_stream), 0)

    launches = trace.with_role(Role.LAUNCH)
    typical = min(median(trace.end[launches] - trace.start[launches], 5_000), _SLOWEST_LAUNCH_NS)
    duration = np.where(opens_entry & (work.call >= 0), returned - called, 0)
    deepest = int(pending.max(initial=0))
    records = trace.with_role(Role.QUEUE_FULL)
    if len(records):
        full = Spans.union(trace.start[records], trace.end[records])
        stalled = (duration > 0) & (full.within(called, returned) * 2 > duration - typical) & (pending > 1)
        stalled &= full.within(called, returned) > 0
    else:
        # A backlog that merely peaks has no slow launches at its peak; one that is capped has many.
        stalled = (pending >= max(0.95 * deepest, _SMALLEST_DEPTH)) & (duration > 4 * typical + 20_000)
        stalled &= stalled.sum() >= 8

    if stalled.any():
        depth = median(pending[stalled])
    else:
        setting = trace.recording.environment.get("CUDA_SCALE_LAUNCH_QUEUES", "") if trace.recording else ""
        depth = int(DEFAULT_DEPTH * _SCALES.get(setting, 1))
        while depth < 0.9 * deepest:
            depth *= 2
    return LaunchQueue(entry, np.maximum(pending, 0), stalled, depth, typical)
