"""Replays all ranks as one program, in which no collective ends before every rank has arrived."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from syncscope.analysis.job.digest import RankReplay
from syncscope.analysis.job.matching import Matched
from syncscope.graph.arrays import look_up
from syncscope.graph.links import Link
from syncscope.replay.engine import CycleError, Floats, Program
from syncscope.replay.model import Gain, model_margin


@dataclass(frozen=True)
class JointReplay:
    program: Program
    steps: int
    fixes: dict[str, int]  # By finding id
    error: float
    # A straggler's finding id, and the job of the other ranks, whose pace it would keep once fixed.
    on_time: "tuple[str, JointReplay] | None" = None

    def steps_ns(self, sets: Sequence[Collection[str]]) -> Floats:
        steps = self._steps_ns(sets)
        if self.on_time and (fixed := [at for at, ids in enumerate(sets) if self.on_time[0] in ids]):
            steps[fixed] = self.on_time[1].steps_ns([sets[at] for at in fixed])
        return steps

    def _steps_ns(self, sets: Sequence[Collection[str]]) -> Floats:
        applied = np.zeros((len(sets), len(self.fixes)), dtype=bool)
        for row, ids in zip(applied, sets, strict=True):
            row[[self.fixes[each] for each in ids if each in self.fixes]] = True
        return self.program.periods(applied) / self.steps

    def gains(self, sets: Sequence[Collection[str]]) -> list[Gain]:
        now, *steps = self.steps_ns([(), *sets]).tolist()
        return [self._gain(now, step) for step in steps]

    def _gain(self, now: float, step: float) -> Gain:
        speedup = max(now / step, 1)
        # Twice a single trace's margin stands in for trying slower and faster hosts on every rank.
        margin = 2 * model_margin(speedup, self.error)
        return Gain(now / speedup, speedup, max(speedup * (1 - margin), 1), speedup * (1 + margin))


def join_ranks(ranks: Sequence[Matched]) -> JointReplay | None:
    """Of the ranks that replayed the same steps as most; None if they are not the majority."""
    replays = [(rank, rank.digest.replay) for rank in ranks if rank.digest.replay]
    windows = Counter((replay.steps, replay.program.loops) for _, replay in replays)
    if not windows or 2 * max(windows.values()) <= len(ranks):
        return None
    steps, loops = max(windows, key=windows.__getitem__)
    replays = [(rank, replay) for rank, replay in replays if (replay.steps, replay.program.loops) == (steps, loops)]

    fixes: dict[str, int] = {}
    # Node 0 stays the origin, and each meeting has a node of its own.
    nodes = 2 + max(int(rank.meeting.max(initial=0)) for rank, _ in replays)
    parts = []
    for rank, replay in replays:
        numbers = [-1 if each is None else fixes.setdefault(each, len(fixes)) for each in replay.findings]
        parts += _edges(rank, replay, nodes, numbers)
        nodes += replay.program.nodes
    program = Program(nodes, loops, *(np.concatenate(column) for column in zip(*parts, strict=True)))
    try:
        program.check_order()
    except CycleError:
        return None
    return JointReplay(program, len(steps), fixes, max(rank.digest.report.replay_error or 0 for rank, _ in replays))


def _edges(rank: Matched, replay: RankReplay, first_node: int, fix_numbers: list[int]) -> list[tuple[np.ndarray, ...]]:
    """Each collective's recorded length is cut down to its transfer, which starts when the last rank arrives."""
    program, digest = replay.program, rank.digest
    joined = np.flatnonzero((rank.meeting >= 0) & (replay.collective_node >= 0))
    node, meeting = replay.collective_node[joined], rank.meeting[joined] + 1
    length = (digest.done - digest.arrived)[joined]
    transfer = (digest.done - rank.last_arrival)[joined].astype(float)

    collective = look_up(node, np.arange(len(node)), program.target)
    into = np.flatnonzero(collective >= 0)
    collective = collective[into]
    shortening = np.zeros(len(program.target))
    shortening[into] = (length - transfer)[collective]
    source, fix = program.source + first_node, np.array([*fix_numbers, -1])[program.fix]
    weight, fixed = program.weight, program.fixed_weight
    own = (
        source,
        program.target + first_node,
        program.wraps,
        program.link,
        weight - shortening,
        fix,
        fixed - shortening,
    )
    arrivals = (
        source[into], meeting[collective], program.wraps[into], program.link[into],
        weight[into] - length[collective], fix[into], fixed[into] - length[collective],
    )  # fmt: skip
    count = len(node)
    releases = (
        meeting,
        node + first_node,
        np.zeros(count, dtype=bool),
        np.full(count, Link.STREAM_WAIT),
        transfer,
        np.full(count, -1),
        transfer,
    )
    return [own, arrivals, releases]
