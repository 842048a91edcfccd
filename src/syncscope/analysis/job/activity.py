"""What each rank's GPU does at each moment of one step, on one clock."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from syncscope.analysis.prediction import to_ms
from syncscope.analysis.study import Study
from syncscope.findings.job import SharedClock
from syncscope.graph.arrays import NEVER, pick
from syncscope.graph.spans import Spans
from syncscope.trace import Role

if TYPE_CHECKING:
    from syncscope.analysis.job.matching import Matched

_SAMPLES, _SHOWN = 3072, 480
_STEPS = 3


@dataclass(frozen=True)
class Samples:
    """A rank's computation in its last steady steps, at equal distances. Spans would grow with its kernels."""

    start_ns: int
    end_ns: int
    letters: NDArray[np.bytes_]


def sample_computation(study: Study) -> Samples:
    graph, work, parallelism = study.graph, study.graph.work, study.context.parallelism
    steady = graph.steps.steady
    start, end = graph.finished[[max(steady.stop - _STEPS, 0), min(steady.stop + 1, len(graph.steps))]].tolist()
    time = np.linspace(start, end, _SAMPLES, endpoint=False).astype(np.int64)
    rows = np.flatnonzero(graph.trace.role[work.event] != Role.COLLECTIVE)
    rows = rows[np.argsort(work.start[rows], kind="stable")]
    latest = np.searchsorted(work.start[rows], time, side="right") - 1
    is_busy = pick(np.maximum.accumulate(work.end[rows]), latest, -NEVER) > time
    letters = np.where(is_busy, b"c", b".")
    if parallelism and is_busy.any():
        busy = np.flatnonzero(is_busy)
        launched = work.launched[rows[latest[busy]]]
        letters[busy[parallelism.passes.in_forward(launched)]] = b"f"
        letters[busy[parallelism.passes.backward.holds(launched)]] = b"b"
    return Samples(start, end, letters)


def on_one_clock(ranks: Sequence["Matched"]) -> tuple[SharedClock | None, list[str]]:
    """From when all ranks have ended one step until all have ended the next. A rank with no clock has no letters."""
    aligned = [rank for rank in ranks if rank.offset_ns is not None]
    if len(aligned) < 2:
        return None, [""] * len(ranks)
    # The last step has nothing after it, so a rank that ends it early would leave a gap.
    [(number, _)] = Counter(rank.digest.step_numbers[rank.digest.steady[-2:][0]] for rank in aligned).most_common(1)
    bounds = np.array(
        [
            rank.digest.finished[(at := rank.digest.step_numbers.index(number)) : at + 2] - (rank.offset_ns or 0)
            for rank in aligned
            if number in rank.digest.step_numbers
        ]
    )
    start, end = int(bounds[:, 0].max()), int(bounds[:, 1].max())
    time = start + ((np.arange(_SHOWN) + 0.5) * (end - start) / _SHOWN).astype(np.int64)
    letters = ["" if rank.offset_ns is None else _letters(rank, time + rank.offset_ns) for rank in ranks]
    return SharedClock(step=number, duration_ms=to_ms(end - start)), letters


def _letters(rank: "Matched", time: NDArray[np.int64]) -> str:
    digest, samples = rank.digest, rank.digest.computation
    at = np.rint((time - samples.start_ns) / max(samples.end_ns - samples.start_ns, 1) * _SAMPLES).astype(np.int64)
    letters = samples.letters[at.clip(0, _SAMPLES - 1)]
    beside = Spans.union(digest.arrived, digest.done).holds(time)
    for alone in (b"f", b"b", b"c"):
        letters[beside & (letters == alone)] = alone.upper()
    letters[digest.exposed.holds(time)] = b"m"
    letters[rank.waiting.holds(time)] = b"w"
    letters[(at < 0) | (at > _SAMPLES)] = b" "
    return bytes(letters).decode()
