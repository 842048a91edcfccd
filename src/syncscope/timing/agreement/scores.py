"""How far a printed score, such as an accuracy, may move because rounding tips some answers."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from syncscope.timing.agreement.envelope import LASTING, Points
from syncscope.timing.agreement.evidence import Evidence
from syncscope.timing.agreement.lines import Line, Number
from syncscope.timing.agreement.record import Record

_SMALLEST_BATCH, _DEVIATIONS = 16, 3


def room_for_tipped_answers(
    evidence: Evidence,
    scores: Mapping[float, float],
    points_of: Callable[[Record], Points],
    all_scores: Iterable[float],
    drifts: Mapping[float, float],
) -> dict[float, float]:
    """For each of the original's `scores`. `all_scores` tell whether they are percentages or shares."""
    # In a few lines, the edit's own error would pass for the size of an answer.
    shown_by = (evidence.original, *evidence.others, *[evidence.edited] * (len(scores) > LASTING))
    whole = 100 if any(each > 1 for each in all_scores) else 1
    most = _answers_in_a_line(list(map(points_of, shown_by)), whole)
    observed, room = sorted(evidence.samples), {}
    for step, score in scores.items():
        samples = evidence.samples[observed[bisect_right(observed, step) - 1]]  # Timed steps have no count.
        room[step] = whole * _tipped(score / whole, max(min(samples, most), _SMALLEST_BATCH), drifts[step])
    return room


def _tipped(share: float, samples: float, drift: float) -> float:
    """How far a share of right answers may move, if each answer tips with a chance as large as the drift.

    Rounding can tip some in the edited run, and by chance none in any other.
    """
    one = 1 / samples
    deviation = math.sqrt(2 * min(max(share, one), 0.5) * min(drift, 1) * one)
    return one + _DEVIATIONS * deviation if drift else 0.0


def scores_in(lines: Iterable[Line]) -> list[float]:
    return [each.value for line in lines for each in line.numbers.values() if each.is_score]


def _answers_in_a_line(series: list[Points], whole: int) -> float:
    """A line may be about one batch of many. The gaps between its values show that."""
    values = np.unique([value for points in series for value in points.values() if np.isfinite(value).all()])
    gap = float(np.diff(values).min(initial=np.inf))
    return whole / gap if gap <= whole / _SMALLEST_BATCH else math.inf


def room_in_a_table(cell: Number, drift: float) -> float:
    """For a count in a confusion matrix, or a share in a report by class."""
    whole = 1 if cell.resolution else cell.answers
    return whole * _tipped(cell.value / whole, cell.answers, drift)
