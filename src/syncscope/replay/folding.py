"""Decides which rows of a script share a node.

Launches in a row on one thread and one stream fold into one host node and one GPU node, with no loss: both end times
depend only on when the thread and the stream were free. That makes a replay cost what its syncs cost. A block ends
wherever another dependency enters or leaves.
"""

import numpy as np

from syncscope.graph.arrays import NONE, Timetable, changes, look_up, pick, run_heads, run_numbers, runs
from syncscope.graph.structure.host_rows import Row
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.replay.engine import Program
from syncscope.replay.script import Script
from syncscope.trace import Ints, Mask, Role

# The queue is checked at the end of each block, so a block ends before the host leaves.
_HOST_AWAY_NS = 500_000


class Folding:
    """`fix` has one value for each host row, and a block has one fix. Nodes count from 1, the host's first."""

    def __init__(self, script: Script, fix: Ints, loops: bool, most_rows: int) -> None:
        self._script, self._loops = script, loops
        self.last_program: Program | None = None
        self.stream_first, self.stream_last = runs(changes(script.device.stream))
        self.rejoin_row, self.rejoin_target, self.rejoin_wraps = self._find_rejoins()
        self.barrier_row, self.barrier_work, self.barrier = self._find_barriers()
        self._collectives = np.flatnonzero(
            script.graph.trace.role[script.graph.work.event[script.device.work]] == Role.COLLECTIVE
        )
        self.host_starts = self._host_blocks(fix, most_rows)
        self.host_node = run_numbers(self.host_starts)
        self.device_starts = self._device_blocks() | (most_rows == 1)
        self.device_node = run_numbers(self.device_starts) + self.host_node[-1]
        self.host_block_end, self.device_block_end = _block_ends(self.host_starts), _block_ends(self.device_starts)

    def locate(self, work: Ints) -> tuple[Ints, Mask]:
        """Device rows for rows of the graph's work. Work before these steps is its twin of the lap before."""
        device = self._script.device
        row = device.rows_of(work)
        streams = device.stream[self.stream_first]
        stream = look_up(streams, np.arange(len(streams)), pick(self._script.graph.work.stream, work))
        first, last = pick(self.stream_first, stream), pick(self.stream_last, stream)
        twin = last + 1 + work - pick(device.work, first)
        wraps = (row < 0) & (stream >= 0) & (twin >= first) & (twin <= last) & self._loops
        return np.where(wraps, twin, row), wraps

    def _host_blocks(self, fix: Ints, most_rows: int) -> Mask:
        host = self._script.host
        alone = (host.kind != Row.CALL) | (host.waker >= 0) | (host.holder >= 0)
        alone[self._script.device.host_row[self._collectives]] = True
        ends = alone.copy()
        ends[host.waker[host.waker >= 0]] = True
        starts = changes(host.thread, fix) | alone | (host.begin - host.free_since > _HOST_AWAY_NS)
        starts[1:] |= ends[:-1]
        every: Mask = (np.arange(len(host)) - run_heads(starts)) % most_rows == 0
        return every

    def _device_blocks(self) -> Mask:
        script, device = self._script, self._script.device
        starts = np.append(changes(device.stream, self.host_node[device.host_row]), False)
        starts[np.concatenate([device.wait_target, self.rejoin_target, self._collectives])] = True
        awaited = self.locate(np.concatenate([device.wait_source, script.awaited]))[0]
        starts[np.concatenate([awaited[awaited >= 0], self.barrier_work, self._collectives]) + 1] = True
        return starts[:-1]

    def _find_rejoins(self) -> tuple[Ints, Ints, Mask]:
        """The fix for an explicit wait on another stream's work is to let the GPU wait: the dependency stays.

        After the last wait of the steps, the next launch is the first of the next lap.
        """
        script, host, work = self._script, self._script.host, self._script.graph.work
        explicit = (SyncKind.STREAM, SyncKind.DEVICE, SyncKind.EVENT, SyncKind.POLL)
        rows = np.flatnonzero((script.awaited >= 0) & np.isin(pick(script.graph.syncs.kind, host.sync), explicit))
        launches = Timetable(np.arange(len(script.device)), host.thread[script.device.host_row], script.device.host_row)
        target = launches.first_from(host.thread[rows], rows)
        wraps = (target < 0) & self._loops
        target[wraps] = launches.first_from(host.thread[rows[wraps]], np.zeros_like(rows[wraps]))
        kept = (target >= 0) & (pick(script.device.stream, target) != work.stream[script.awaited[rows]])
        return rows[kept], target[kept], wraps[kept]

    def _find_barriers(self) -> tuple[Ints, Ints, Ints]:
        """Device-wide syncs, and for each stream the last work before each. Chained, they stay linear in number."""
        script, host, device, work = self._script, self._script.host, self._script.device, self._script.graph.work
        if len(self.stream_first) < 2:
            return NONE, NONE, NONE
        wide = np.isin(pick(script.graph.syncs.kind, host.sync), (SyncKind.DEVICE, SyncKind.FREE, SyncKind.PIN))
        rows = np.flatnonzero(wide & (script.awaited >= 0))
        gpu = work.device[script.awaited[rows]]
        rows, gpu = (column[np.lexsort((host.begin[rows], gpu))] for column in (rows, gpu))
        table = Timetable(np.arange(len(rows)), gpu, host.begin[rows])
        barrier = table.first_from(work.device[device.work], work.launched[device.work] + 1)
        last = runs(changes(device.stream, barrier))[1]
        last = last[(barrier[last] >= 0) & (work.end[device.work[last]] <= pick(host.finish[rows], barrier[last]))]
        return rows, last, barrier[last]


def _block_ends(starts_block: Mask) -> Ints:
    """For each row, the last row of its block."""
    return runs(starts_block)[1][run_numbers(starts_block) - 1]
