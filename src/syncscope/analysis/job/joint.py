"""Replays all ranks as one program, in which no collective ends before every rank has arrived."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec import structs

from syncscope.analysis.job.matching import Matched
from syncscope.analysis.job.rank_replay import Change, RankReplay
from syncscope.graph.arrays import look_up
from syncscope.graph.structure.edge_kinds import Link
from syncscope.replay.engine import CycleError, Floats, Program
from syncscope.replay.model import Gain, model_margin

_LIKELY, _WORST, _BEST = range(3)


@dataclass(frozen=True)
class JointReplay:
    """Keys are finding ids."""

    program: Program
    steps: int
    fixes: dict[str, int]  # Those that the program switches
    changes: Mapping[str, Floats]  # What the others add to each edge, in a row for each outcome
    error: float
    # A straggler's finding id, and the job of the other ranks, whose pace it would keep once fixed.
    on_time: "tuple[str, JointReplay] | None" = None
    # For a fix that needs other edges: the factor on the step, for each outcome
    factors: Mapping[str, tuple[float, float, float]] = field(default_factory=dict)

    def prices(self, key: str) -> bool:
        is_straggler = self.on_time is not None and key == self.on_time[0]
        return is_straggler or key in self.fixes or key in self.changes or key in self.factors

    def steps_ns(self, sets: Sequence[Collection[str]], outcome: int = _LIKELY) -> Floats:
        steps = self._steps_ns(sets, outcome)
        if self.on_time and (fixed := [at for at, ids in enumerate(sets) if self.on_time[0] in ids]):
            steps[fixed] = self.on_time[1].steps_ns([sets[at] for at in fixed], outcome)
        for key, factors in self.factors.items():
            steps[[key in ids for ids in sets]] *= factors[outcome]
        return steps

    def _steps_ns(self, sets: Sequence[Collection[str]], outcome: int) -> Floats:
        applied = np.zeros((len(sets), len(self.fixes)), dtype=bool)
        batches: dict[tuple[str, ...], list[int]] = {}
        for at, ids in enumerate(sets):
            applied[at, [self.fixes[each] for each in ids if each in self.fixes]] = True
            batches.setdefault(tuple(key for key in self.changes if key in ids), []).append(at)
        steps = np.zeros(len(sets))
        for changed, members in batches.items():
            steps[members] = self._changed(changed, outcome).periods(applied[members]) / self.steps
        return steps

    def _changed(self, keys: Sequence[str], outcome: int) -> Program:
        program = self.program
        if not keys:
            return program
        # Two fixes may shorten the same work, so the second saves its share of what the first has left.
        added, whole = np.zeros(len(program.weight)), np.where(program.weight > 0, program.weight, np.inf)
        for key in keys:
            added += self.changes[key][outcome] * np.maximum(1 + added / whole, 0)
        changed = structs.replace(program, weight=program.weight + added, fixed_weight=program.fixed_weight + added)
        return changed.scheduled_like(program)

    def gains(self, sets: Sequence[Collection[str]]) -> list[Gain]:
        now, *steps = self.steps_ns([(), *sets]).tolist()
        ends = np.array([steps, steps])
        estimated = [at for at, ids in enumerate(sets) if any(key in ids for key in (*self.changes, *self.factors))]
        if estimated:
            ends[:, estimated] = [self.steps_ns([sets[at] for at in estimated], end) for end in (_WORST, _BEST)]
        return [self._gain(now, step, *span) for step, span in zip(steps, ends.T.tolist(), strict=True)]

    def _gain(self, now: float, step: float, worst: float, best: float) -> Gain:
        speedup = max(now / step, 1)
        # Twice a single trace's margin stands in for trying slower and faster hosts on every rank.
        margin = 2 * model_margin(speedup, self.error)
        low, high = min(speedup * (1 - margin), now / worst), max(speedup * (1 + margin), now / best)
        return Gain(now / speedup, speedup, max(low, 1), high)


def join_ranks(ranks: Sequence[Matched], layers: Mapping[str, Sequence[float]] | None = None) -> JointReplay | None:
    """Of the ranks that replayed the same steps as most; None if they are not the majority.

    `layers` has, for a fix that moves layers between stages, the factor on each rank's.
    """
    replays = [(at, rank, rank.digest.replay) for at, rank in enumerate(ranks) if rank.digest.replay]
    windows = Counter((replay.steps, replay.program.loops) for *_, replay in replays)
    if not windows or 2 * max(windows.values()) <= len(ranks):
        return None
    steps, loops = max(windows, key=windows.__getitem__)
    replays = [each for each in replays if (each[2].steps, each[2].program.loops) == (steps, loops)]
    # A pipeline without one of its stages is another pipeline.
    if len(replays) < len(ranks) and any(rank.neighbours for rank in ranks):
        return None

    fixes: dict[str, int] = {}
    changes: dict[str, list[Floats]] = {key: [] for *_, replay in replays for key in sorted(replay.changes)}
    moves = layers if layers and all(replay.twice_the_layers is not None for *_, replay in replays) else {}
    changes |= {key: [] for key in moves}
    # Node 0 stays the origin, and each meeting has a node of its own.
    nodes = 2 + max(int(rank.attendance.meeting.max(initial=0)) for _, rank, _ in replays)
    parts = []
    for at, rank, replay in replays:
        edges = _RankEdges(rank, replay)
        parts += edges.columns(
            nodes, [-1 if key is None else fixes.setdefault(key, len(fixes)) for key in replay.findings]
        )
        nodes += replay.program.nodes
        for key, added in changes.items():
            added.append(
                edges.added_by(_with_layers(rank, replay, moves[key][at]) if key in moves else replay.changes.get(key))
            )
    program = Program(nodes, loops, *(np.concatenate(column) for column in zip(*parts, strict=True)))
    try:
        program.check_order()
    except CycleError:
        return None
    error = max(rank.digest.report.replay_error or 0 for _, rank, _ in replays)
    return JointReplay(program, len(steps), fixes, {key: np.hstack(each) for key, each in changes.items()}, error)


def _with_layers(rank: Matched, replay: RankReplay, factor: float) -> Change | None:
    if replay.twice_the_layers is None:
        return None
    return Change(np.tile(replay.twice_the_layers * (factor - 1), (3, 1)), np.ones((3, len(rank.meeting))))


class _RankEdges:
    """Each collective's recorded length is cut down to its transfer, which starts when the last rank arrives.

    The edges are the rank's own, then those to each meeting that awaits it, then those from each that it waits for.
    """

    def __init__(self, rank: Matched, replay: RankReplay) -> None:
        self._program, self._node, attendance = replay.program, replay.collective_node, rank.attendance
        digest = rank.digest
        self._length = (digest.done - digest.arrived).astype(float)
        self._transfer = (digest.done - rank.last_arrival).astype(float)
        replayed = np.flatnonzero(self._node >= 0)
        self._into = look_up(self._node[replayed], replayed, self._program.target)  # By edge: a collective, or -1

        is_replayed = self._node[attendance.collective] >= 0
        awaited, waits = attendance.is_awaited & is_replayed, attendance.waits & is_replayed
        # Each edge into a collective, once for each meeting that awaits it
        by_collective = np.argsort(self._into, kind="stable")
        first, after = (
            np.searchsorted(self._into[by_collective], attendance.collective[awaited], side)
            for side in ("left", "right")
        )
        member = np.repeat(np.arange(len(first)), after - first)
        self._arriving = by_collective[np.arange(len(member)) + (after - np.cumsum(after - first))[member]]
        self._arrives_at = attendance.meeting[awaited][member] + 1
        self._released, self._released_by = attendance.collective[waits], attendance.meeting[waits] + 1

    def columns(self, first_node: int, fix_numbers: list[int]) -> list[tuple[np.ndarray, ...]]:
        program, into, count = self._program, self._arriving, len(self._released)
        source, fix = program.source + first_node, np.array([*fix_numbers, -1])[program.fix]
        shortening, length = np.append(self._length - self._transfer, 0)[self._into], self._length[self._into[into]]
        weight, fixed, transfer = program.weight, program.fixed_weight, self._transfer[self._released]
        own = (
            source, program.target + first_node, program.wraps, program.link,
            weight - shortening, fix, fixed - shortening,
        )  # fmt: skip
        arrivals = (
            source[into], self._arrives_at, program.wraps[into], program.link[into],
            weight[into] - length, fix[into], fixed[into] - length,
        )  # fmt: skip
        releases = (
            self._released_by, self._node[self._released] + first_node, np.zeros(count, dtype=bool),
            np.full(count, Link.STREAM_WAIT), transfer, np.full(count, -1), transfer,
        )  # fmt: skip
        return [own, arrivals, releases]

    def added_by(self, change: Change | None) -> Floats:
        if change is None:
            return np.zeros((3, len(self._into) + len(self._arriving) + len(self._released)))
        longer = np.hstack([(change.collectives - 1) * self._transfer, np.zeros((3, 1))])
        own = change.weights + longer[:, self._into]
        return np.hstack([own, change.weights[:, self._arriving], longer[:, self._released]])
