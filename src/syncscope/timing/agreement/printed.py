"""Compares the numbers that the versions print, or write as text."""

import functools
import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from syncscope.timing.agreement.envelope import LASTING, Points, furthest
from syncscope.timing.agreement.evidence import Check, Evidence
from syncscope.timing.agreement.lines import Line, parse_line
from syncscope.timing.agreement.record import Record

Lines = Callable[[Record], Iterable[tuple[int, str]]]  # Each with its step
_Statement = dict[float, Line]

_SUMS = 1e-5  # A sum that moves to the GPU is kept in float32.
_CLOCKLIKE = 30  # Times the drift of the outputs
_SMALLEST_BATCH, _DEVIATIONS = 16, 3
_MOST_STATEMENTS, _SHOWN = 200, 160
_TRACEBACK, _FRAME = "Traceback (most recent call last):", re.compile(r"(\[rank\d+\]: )?  ")
_ORDER = ("identical", "inside", "no envelope", "outside")


def check_lines(
    evidence: Evidence, group: str, where: str, lines_of: Lines, drift: Mapping[float, float]
) -> Iterator[Check]:
    """`drift` is how far the outputs of the other runs are off. A count of right answers is off by as much."""
    records = (evidence.original, evidence.edited, *evidence.others, *evidence.undisturbed)
    parsed = {id(record): _statements(lines_of(record)) for record in records}
    edited = parsed[id(evidence.edited)]
    for form, lines in list(parsed[id(evidence.original)].items())[:_MOST_STATEMENTS]:
        if form not in edited:
            continue
        # An edit may print less often, or a step later.
        pairings = [edited[form], dict(zip(lines, edited[form].values(), strict=False))]
        pairings = pairings[:1] if pairings[0].keys() == pairings[1].keys() else pairings
        results = []
        for pairing in pairings:
            statements = {key: each.get(form, {}) for key, each in parsed.items()} | {id(evidence.edited): pairing}
            if checks := list(_check_statement(evidence, group, where, statements, drift)):
                results.append(checks)
        yield from min(results, key=lambda checks: max(_ORDER.index(each.status) for each in checks), default=[])


def printed_lines(record: Record) -> list[tuple[int, str]]:
    """But for the frames of a traceback, which quote the source."""
    lines, is_in_traceback = [], False
    for step, _, text in record.events["printed"]:
        is_in_traceback = text.endswith(_TRACEBACK) or (is_in_traceback and _FRAME.match(text) is not None)
        lines += [] if is_in_traceback else [(step, text)]
    return lines


def drift_at(drift: Mapping[float, float], step: float) -> float:
    """The most around that step. Timed steps have none of their own."""
    near = [share for each, share in drift.items() if step / 2 - 1 <= each <= step + 1]
    return max(near or [share for each, share in drift.items() if each <= step][-1:] or [0.0])


def _check_statement(
    evidence: Evidence, group: str, where: str, statements: Mapping[int, _Statement], drift: Mapping[float, float]
) -> Iterator[Check]:
    lines = statements[id(evidence.original)]

    def points_of(place: int, record: Record) -> Points:
        found = statements[id(record)].items()
        return {step: np.array([line.numbers[place].value]) for step, line in found if place in line.numbers}

    def show(record: Record, step: float) -> str:
        return f'"{statements[id(record)][step].text[:_SHOWN]}"'

    drifts = {step: drift_at(drift, step) for step in lines}
    for place in next(iter(lines.values())).numbers:
        points = functools.partial(points_of, place)
        spread = furthest(points(evidence.original), list(map(points, evidence.others)))
        if sum(share > _CLOCKLIKE * drifts[step] for step, share in spread.items()) > len(spread) / 2:
            continue  # It varies far more than the results do, as a time with no name would.
        numbers = {step: line.numbers[place] for step, line in lines.items() if place in line.numbers}
        varies = any(spread.values()) or any(each.resolution for each in numbers.values())
        slack = {
            step: 1.01 * each.resolution + (_SUMS + drifts[step]) * abs(each.value) if varies else 0.0
            for step, each in numbers.items()
            if np.isfinite(each.value)
        }
        if next(iter(numbers.values())).is_score:
            # In a few lines, the edit's own error would pass for the size of an answer.
            shown_by = (evidence.original, *evidence.others, *[evidence.edited] * (len(numbers) > LASTING))
            whole = _whole_score(statements.values())
            most = _answers_in_a_line(list(map(points, shown_by)), whole)
            samples = {step: min(count, most) for step, count in _samples(evidence.original, numbers).items()}
            tipped = {step: whole * _tipped(numbers[step].value / whole, samples[step], drifts[step]) for step in slack}
            slack = {step: each + tipped[step] for step, each in slack.items()}
        yield from evidence.closely(group, where, points, show, slack=slack)


def _tipped(share: float, samples: float, drift: float) -> float:
    """How far a share of right answers may move, if each answer tips with a chance as large as the drift.

    Rounding can tip some in the edited run, and by chance none in any other.
    """
    one = 1 / max(samples, _SMALLEST_BATCH)
    deviation = math.sqrt(2 * min(max(share, one), 0.5) * min(drift, 1) * one)
    return one + _DEVIATIONS * deviation if drift else 0.0


def _whole_score(statements: Iterable[_Statement]) -> int:
    """100 for percentages, and 1 for shares."""
    numbers = (number for each in statements for line in each.values() for number in line.numbers.values())
    return 100 if any(each.is_score and each.value > 1 for each in numbers) else 1


def _answers_in_a_line(series: list[Points], whole: int) -> float:
    """A line may be about one batch of many. The gaps between its values show that."""
    values = np.unique([value for points in series for value in points.values() if np.isfinite(value).all()])
    gap = float(np.diff(values).min(initial=np.inf))
    return whole / gap if gap <= whole / _SMALLEST_BATCH else math.inf


def _samples(record: Record, steps: Iterable[float]) -> dict[float, int]:
    """How many went through a loader or a model in each of the steps, or in the last observed one before it."""
    counts = {0: 0}
    for step, calls in (each for series in record.calls.values() for each in series.items()):
        counts[step] = max(counts.get(step, 0), calls.rows)
    observed = sorted(counts)
    return {step: counts[observed[bisect_right(observed, step) - 1]] for step in steps}


def _statements(lines: Iterable[tuple[int, str]]) -> dict[str, _Statement]:
    statements: dict[str, _Statement] = {}
    seen = Counter[tuple[str, int]]()
    for step, text in lines:
        if line := _parsed(text):
            statements.setdefault(line.form, {})[step + seen[line.form, step] / 100_000] = line
            seen[line.form, step] += 1
    return statements


_parsed = functools.lru_cache(maxsize=100_000)(parse_line)
