"""Compares the numbers that the versions print, or write as text."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from syncscope.timing.agreement.envelope import Points, furthest
from syncscope.timing.agreement.evidence import Check, Evidence
from syncscope.timing.agreement.lines import Line, Number, parse_line
from syncscope.timing.agreement.record import Record
from syncscope.timing.agreement.scores import room_for_tipped_answers, room_in_a_table, scores_in
from syncscope.timing.agreement.variation import variation_for

Lines = Callable[[Record], Iterable[tuple[int, str]]]  # Each with its step
_Statement = dict[float, Line]

_SUMS = 1e-5  # A sum that moves to the GPU is kept in float32.
_CLOCKLIKE = 30  # Times the drift of the outputs
_MOST_STATEMENTS, _SHOWN = 200, 160
_TRACEBACK, _FRAME = "Traceback (most recent call last):", re.compile(r"(\[rank\d+\]: )?  ")
_SAMPLE = re.compile(r"(#,){8}")  # In the form of a line that lists tokens
_ORDER = ("identical", "inside", "no envelope", "outside")


def check_lines(
    evidence: Evidence, group: str, where: str, lines_of: Lines, drift: Mapping[float, float]
) -> Iterator[Check]:
    """`drift` is how far the outputs of the other runs are off. A count of right answers is off by as much."""
    records = (evidence.original, evidence.edited, *evidence.others, *evidence.undisturbed)
    parsed = {id(record): _statements(lines_of(record)) for record in records}
    edited = parsed[id(evidence.edited)]
    tipped = _first_tipped_sample(parsed[id(evidence.original)], [parsed[id(each)] for each in evidence.others])
    for form, lines in list(parsed[id(evidence.original)].items())[:_MOST_STATEMENTS]:
        if form not in edited:
            continue
        if _SAMPLE.search(form) and all(map(_is_of_tokens, lines.values())):
            edited[form] = {step: line for step, line in edited[form].items() if step < tipped}
            lines = {step: line for step, line in lines.items() if step < tipped}
        # An edit may print less often, or a step later.
        pairings = [edited[form], dict(zip(lines, edited[form].values(), strict=False))]
        pairings = pairings[:1] if pairings[0].keys() == pairings[1].keys() else pairings
        results = []
        for pairing in pairings:
            statements = {key: each.get(form, {}) for key, each in parsed.items()} | {id(evidence.edited): pairing}
            if checks := list(_check_statement(evidence, group, where, statements, drift)):
                results.append(checks)
        yield from min(results, key=lambda checks: max(_ORDER.index(each.status) for each in checks), default=[])


def _first_tipped_sample(original: dict[str, _Statement], others: list[dict[str, _Statement]]) -> float:
    """A generated token decides all after it. So where the first version's own runs part, any row may differ."""
    steps = (
        int(step)
        for form, lines in original.items()
        if _SAMPLE.search(form)
        for step, line in lines.items()
        if _is_of_tokens(line)
        and any((own := other.get(form, {}).get(step)) and own.numbers != line.numbers for other in others)
    )
    return min(steps, default=math.inf)


def _is_of_tokens(line: Line) -> bool:
    return not any(each.resolution for each in line.numbers.values())


def printed_lines(record: Record) -> list[tuple[int, str]]:
    """But for the frames of a traceback, which quote the source."""
    lines, is_in_traceback = [], False
    for step, _, text in record.events["printed"]:
        is_in_traceback = text.endswith(_TRACEBACK) or (is_in_traceback and _FRAME.match(text) is not None)
        lines += [] if is_in_traceback else [(step, text)]
    return lines


def printed_scores(record: Record) -> list[float]:
    return scores_in(line for _, text in printed_lines(record) if (line := _parsed(text)))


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
        if any(each.answers for each in numbers.values()):
            room = {step: room_in_a_table(each, drifts[step]) for step, each in numbers.items() if each.answers}
            slack = {step: each + room.get(step, 0) for step, each in slack.items()}
        elif next(iter(numbers.values())).is_score:
            printed = (line for each in statements.values() for line in each.values())
            scores = {step: each.value for step, each in numbers.items()}
            room = room_for_tipped_answers(evidence, scores, points, scores_in(printed), drifts)
            slack = {step: each + room[step] for step, each in slack.items()}
        for check in evidence.closely(group, where, points, show, slack=slack):
            if check.status != "outside" or not _varies_by_itself(evidence, numbers, points):
                yield check


def _varies_by_itself(
    evidence: Evidence, numbers: Mapping[float, Number], points_of: Callable[[Record], Points]
) -> bool:
    """Whether a rerun printed another value while its models still computed exactly the same. Then it is no result."""
    for rerun in evidence.undisturbed:
        again = points_of(rerun)
        unlike = [
            step
            for step, each in numbers.items()
            if step in again and abs(again[step][0] - each.value) > 1.01 * each.resolution + _SUMS * abs(each.value)
        ]
        if unlike and min(unlike) < _exactly_alike_until(evidence.original, rerun):
            return True
    return False


def _exactly_alike_until(original: Record, rerun: Record) -> float:
    variation = variation_for([(original, rerun)])
    return variation.start if variation else math.inf


def _statements(lines: Iterable[tuple[int, str]]) -> dict[str, _Statement]:
    statements: dict[str, _Statement] = {}
    seen = Counter[tuple[str, int]]()
    for step, text in lines:
        if line := _parsed(text):
            statements.setdefault(line.form, {})[step + seen[line.form, step] / 100_000] = line
            seen[line.form, step] += 1
    return statements


_parsed = functools.lru_cache(maxsize=100_000)(parse_line)
