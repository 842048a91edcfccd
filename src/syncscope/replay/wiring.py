"""Turns a script and its costs into a program."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from syncscope.graph.arrays import changes, pick, run_ends, runs
from syncscope.graph.structure.edge_kinds import Link
from syncscope.graph.structure.threads import Duty
from syncscope.replay.costs import Costs, Edit, Remedy, current_costs, fixed_costs, pinned_ns
from syncscope.replay.engine import ORIGIN, CycleError, Floats, Program
from syncscope.replay.folding import Folding
from syncscope.replay.script import Script
from syncscope.trace import Ints, Mask

# The queue is checked at the end of each block, so a block is short beside it.
_BLOCKS_PER_QUEUE = 16


class Wiring(Struct, frozen=True):
    program: Program
    host_node: Ints  # By host row: the node at the end of its block
    device_node: Ints
    now: Costs
    fixed: Costs
    row_fix: Ints


class _Source(Struct, frozen=True):
    """The GPU node that an edge starts from; -1 where there is none."""

    node: Ints
    wraps: Mask
    offset: Floats


def wire(
    script: Script, remedies: Sequence[Remedy], overhead_scale: float | None, edit: Edit, *, loops: bool, folds: bool
) -> Wiring:
    # In a loop, a wait for the loader's workers follows from their pace, and does not stay as it was recorded.
    paced = loops and overhead_scale is not None
    loader = script.graph.loader if paced else None
    now = current_costs(script, overhead_scale, edit + Edit(host=[(loader.waits, 0)]) if loader else edit)
    fixed, fix = fixed_costs(script, now, remedies)
    queue_fix = next((number for number, remedy in enumerate(remedies) if remedy.deep_queue), -1)
    depth = edit.queue_depth or script.graph.queue.depth
    most_rows = max(depth // _BLOCKS_PER_QUEUE, 1) if folds else 1
    # Programs that differ only in their weights share their nodes, and the order in which to visit them.
    shape = fix.tobytes(), loops, most_rows
    if shape not in script.foldings:
        script.foldings[shape] = Folding(script, fix, loops, most_rows)
    folding: Folding = script.foldings[shape]
    wirer = _Wirer(script, folding, (now, fixed), fix, loops)
    wirer.add_threads()
    wirer.add_streams()
    wirer.add_syncs()
    wirer.add_queue(edit.queue_depth, queue_fix)
    wirer.add_copy_engine([remedy.off_stream for remedy in remedies])
    if paced:
        wirer.add_loader([remedy.loader_ns for remedy in remedies])
    program = wirer.program().scheduled_like(folding.last_program)
    folding.last_program = program
    return Wiring(program, folding.host_node, folding.device_node, now, fixed, fix)


def checked_wiring(
    script: Script, remedies: Sequence[Remedy], overhead_scale: float | None, edit: Edit, *, loops: bool
) -> Wiring:
    """Folded where that is possible. Raises CycleError."""
    wiring = wire(script, remedies, overhead_scale, edit, loops=loops, folds=True)
    try:
        wiring.program.check_order()
    except CycleError:
        # Folding merges times that threads which interleave tightly can tell apart.
        wiring = wire(script, remedies, overhead_scale, edit, loops=loops, folds=False)
        wiring.program.check_order()
    return wiring


def _rest_of_block(cost: Floats, block_end: Ints) -> Floats:
    """For each row, the sum of the later rows in its block."""
    total = np.cumsum(cost)
    rest: Floats = total.take(block_end) - total
    return rest


class _Wirer:
    """Weights come in pairs, as arrays of two rows: now, and with the edge's fix applied."""

    def __init__(self, script: Script, folding: Folding, costs: tuple[Costs, Costs], fix: Ints, loops: bool) -> None:
        self._script, self._folding, self._costs, self._fix, self._loops = script, folding, costs, fix, loops
        self._edges: list[tuple[Ints, Ints, Mask, Ints, Floats, Ints, Floats]] = []
        self._nodes = 1 + int(folding.host_starts.sum() + folding.device_starts.sum())
        self._host_rest = np.array([_rest_of_block(each.gap + each.call, folding.host_block_end) for each in costs])
        self._device_rest = np.array(
            [_rest_of_block(each.after_previous + each.duration, folding.device_block_end) for each in costs]
        )
        # From a row's start to the end of its block.
        self._device_through = self._device_rest + [each.duration for each in costs]

    def _source(self, work: Ints, a_lap_ago: Mask | bool = False) -> _Source:
        script = self._script
        if not len(work):
            return _Source(work, np.zeros(0, dtype=bool), np.zeros(0))
        row, wraps = self._folding.locate(work)
        node, offset = pick(self._folding.device_node, row), np.zeros(len(work))
        offset[row >= 0] = -self._device_rest[0, row[row >= 0]]
        if not self._loops:
            earlier = (row < 0) & (work >= 0)
            node[earlier], offset[earlier] = ORIGIN, script.graph.work.end[work[earlier]] - script.origin_ns
        return _Source(node, wraps | a_lap_ago, offset)

    def _add(self, link: Link, source: Ints | _Source, target: Ints, weights: Floats, fix: Ints | None = None) -> None:
        if not len(target):
            return
        if not isinstance(source, _Source):
            source = _Source(source, np.zeros(len(source), dtype=bool), np.zeros(len(source)))
        kept = (source.node >= 0) & (self._loops | ~source.wraps)
        now, fixed = (np.broadcast_to(weights, (2, len(target))) + source.offset).compress(kept, axis=1)
        fix = np.full(len(target), -1) if fix is None else fix
        links = np.full(len(now), link)
        self._edges.append((source.node[kept], target[kept], source.wraps[kept], links, now, fix[kept], fixed))

    def add_threads(self) -> None:
        script, host, node = self._script, self._script.host, self._folding.host_node
        heads = np.flatnonzero(self._folding.host_starts)
        gap, call = (np.array([getattr(each, part)[heads] for each in self._costs]) for part in ("gap", "call"))
        through = call + self._host_rest.take(heads, axis=1)
        fix, woken = self._fix[heads], host.waker[heads] >= 0
        self._add(Link.HAND_OFF, pick(node, host.waker[heads]), node[heads], gap + through, fix)

        # A thread's first row follows its last of the lap before, or else the start of the steps.
        previous, first = host.previous[heads], host.previous[heads] < 0
        own = np.where(woken, 0, gap) + through
        source = np.where(first, ORIGIN, node[previous])
        if self._loops:
            last = runs(changes(host.thread))[1]
            source[first] = node[last]
            alongside = script.graph.threads.duty[host.thread[last]] == Duty.PEER
            own[:, first] += np.maximum(script.graph.steps.bounds[script.steps.stop] - host.finish[last], 0) * alongside
        self._add(Link.HOST, _Source(source, first & self._loops, np.zeros(len(heads))), node[heads], own, fix)

        held = np.flatnonzero(host.holder >= 0)
        holder = host.holder[held]
        self._add(Link.LOCK, node[holder], node[held], _unless_fixed(script.return_ns[held]), self._fix[holder])

    def add_streams(self) -> None:
        script, device, node = self._script, self._script.device, self._folding.device_node
        heads = np.flatnonzero(self._folding.device_starts)
        if not len(heads):
            return
        fix, through = self._fix[device.host_row], self._device_through
        launch = np.array([each.after_launch for each in self._costs]) + through
        launch -= self._host_rest.take(device.host_row, axis=1)
        launcher = self._folding.host_node[device.host_row[heads]]
        self._add(Link.LAUNCH, launcher, node[heads], np.maximum.reduceat(launch, heads, axis=1), fix[heads])

        first = changes(device.stream)[heads]
        source = _Source(np.where(first, -1, node[heads - 1]), first & self._loops, np.zeros(len(heads)))
        if self._loops:
            source.node[first] = node[self._folding.stream_last]
        else:
            earlier = self._source(script.graph.work.previous[device.work[self._folding.stream_first]])
            source.node[first], source.offset[first] = earlier.node, earlier.offset
        in_order = np.array([each.after_previous[heads] for each in self._costs]) + through.take(heads, axis=1)
        self._add(Link.STREAM, source, node[heads], in_order, fix[heads])

        target = device.wait_target
        waiting = device.after_wait + through[:, target]
        self._add(
            Link.STREAM_WAIT, self._source(device.wait_source, device.wait_wraps), node[target], waiting, fix[target]
        )

    def add_syncs(self) -> None:
        script, folding, node = self._script, self._folding, self._folding.host_node
        rows = np.flatnonzero(script.awaited >= 0)
        waits = _unless_fixed(script.return_ns[rows])
        self._add(Link.SYNC, self._source(script.awaited[rows]), node[rows], waits, self._fix[rows])

        rows, target = folding.rejoin_row, folding.rejoin_target
        rejoin = _unless_fixed(self._device_through[1, target])[::-1]
        source = self._source(script.awaited[rows], folding.rejoin_wraps)
        self._add(Link.STREAM_WAIT, source, folding.device_node[target], rejoin, self._fix[rows])

        rows = folding.barrier_row
        barrier = self._nodes + np.arange(len(rows))
        self._nodes += len(rows)
        chained = ~changes(script.graph.work.device[script.awaited[rows]])
        self._add(Link.SYNC, barrier[chained] - 1, barrier[chained], np.zeros(1))
        self._add(Link.SYNC, folding.device_node[folding.barrier_work], barrier[folding.barrier], np.zeros(1))
        self._add(Link.SYNC, barrier, node[rows], _unless_fixed(np.minimum(script.return_ns[rows], 0)), self._fix[rows])

    def add_queue(self, chosen_depth: int | None, fix: int) -> None:
        """A launch returns once the one that is a queue's depth before it has finished."""
        script, device, queue = self._script, self._script.device, self._script.graph.queue
        pending, stalled = queue.pending[device.work], queue.stalled[device.work]
        # The depth varies with the size of the launches, so each launch that stalled keeps its own.
        recorded = np.where(stalled, pending, np.maximum(pending, queue.depth))
        depth = recorded if chosen_depth is None else np.full(len(device), chosen_depth)
        ends_block = run_ends(self._folding.device_starts)
        firsts, lasts = self._folding.stream_first, self._folding.stream_last
        shallowest = np.minimum.reduceat(depth, firsts) if len(device) else depth
        could_fill = (2 * (lasts - firsts + 1) if self._loops else device.work[lasts] + 1) > shallowest
        for first, last in zip(firsts[could_fill], lasts[could_fill], strict=True):
            rows = np.arange(first, last + 1)
            checked = rows[ends_block[rows]]
            entry = queue.entry[device.work[rows]]
            if self._loops:
                wanted = queue.entry[device.work[checked]] - depth[checked]
                # An edge from more than a lap ago cannot set the period.
                both_laps = np.concatenate([entry - (entry[-1] - entry[0] + 1), entry])
                position = np.searchsorted(both_laps, wanted, side="right") - 1
                row = rows[position % len(rows)]
                node = np.where(position >= 0, self._folding.device_node[row], -1)
                source = _Source(node, position < len(rows), -self._device_rest[0, row])
            else:
                source = self._source(queue.making_room(script.graph.work, device.work[checked], depth[checked]))
            launcher = device.host_row[checked]
            weights = _unless_fixed(self._host_rest[0, launcher])
            self._add(Link.QUEUE, source, self._folding.host_node[launcher], weights, np.full(len(checked), fix))

    def add_copy_engine(self, moved: Sequence[Ints]) -> None:
        """Copies that leave the compute stream still take their time, one after another."""
        fix = np.flatnonzero([len(rows) for rows in moved])
        if not len(fix):
            return
        graph, node = self._script.graph, self._nodes + np.arange(len(fix))
        self._nodes += len(fix)
        inside = [moved[each][np.isin(moved[each], self._script.device.work)] for each in fix.tolist()]
        time = np.array([pinned_ns(graph, rows).sum() for rows in inside])
        source = _Source(
            node if self._loops else np.full(len(fix), ORIGIN), np.full(len(fix), self._loops), np.zeros(len(fix))
        )
        self._add(Link.STREAM, source, node, np.array([np.zeros(len(fix)), time]), fix)

    def add_loader(self, fixed_ns: Sequence[float | None]) -> None:
        """Workers make batches ahead, so the loop keeps the slower of its own pace and theirs."""
        script = self._script
        fix, fixed = next(((at, each) for at, each in enumerate(fixed_ns) if each is not None), (-1, 0))
        if script.loader_ns or fixed:
            node, self._nodes = np.array([self._nodes]), self._nodes + 1
            weights = np.array([[script.loader_ns], [fixed * len(script.steps)]])
            self._add(Link.HOST, _Source(node, np.ones(1, dtype=bool), np.zeros(1)), node, weights, np.array([fix]))

    def program(self) -> Program:
        source, target, wraps, link, weight, fix, fixed = (
            np.concatenate(each) for each in zip(*self._edges, strict=True)
        )
        return Program(self._nodes, self._loops, source, target, wraps, link, weight, fix, fixed)


def _unless_fixed(weight: Ints | Floats) -> Floats:
    return np.array([weight, np.full(len(weight), -np.inf)])
