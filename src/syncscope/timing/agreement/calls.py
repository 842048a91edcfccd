"""Compares what the models were given and what they gave, the losses, and the size of the gradients."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from syncscope.findings.units import counted
from syncscope.timing.agreement.envelope import Points, distance, furthest
from syncscope.timing.agreement.evidence import TIPPING, Check, Evidence, Mismatch, number
from syncscope.timing.agreement.record import Calls, Record

Series = tuple[str, str]  # The kind, and a name made of the mode, the model's key, the place and the form

_PointsOf = Callable[[Record], Points]

_FLOAT32 = 1e-6
_IN_A_MEAN = 1 / 16  # Of a rounding: what may be left of many that lean the same way
_BLOCK = 16  # Steps. The mean of so many shows a bias that single steps hide.
_FEWEST_TOKENS = 4


def check_losses(evidence: Evidence) -> Iterator[Check]:
    original = evidence.original

    def losses(record: Record) -> Points:
        """A replayed graph may hide some of a step's."""
        hidden = record.values_of("hidden")
        return {
            step: np.array([sum(parts)])
            for step, parts in record.losses.items()
            if step not in hidden or len(parts) == len(original.losses.get(step, ()))
        }

    def norms(record: Record) -> Points:
        """A gradient scaler expects overflows, and skips those steps."""
        return {step: np.sqrt([square]) for step, square in record.squared_gradients.items() if math.isfinite(square)}

    rounding = max(
        _FLOAT32,
        evidence.drift.size * _IN_A_MEAN,
        *(each.roundings.get("loss", 0) for each in (original, evidence.edited)),
    )
    for group, subject, points_of, floor in (
        ("losses", "the loss", losses, rounding),
        ("gradients", "the norm of the gradients", norms, max(_FLOAT32, evidence.drift.size / 2)),
    ):
        yield from _check_scalars(evidence, group, subject, points_of, floor)


def check_calls(evidence: Evidence, first_gradients_agree: bool) -> Iterator[Check]:
    """Batches that differ from the first, and give the same first results, were only prepared in another way."""
    shared = _shared_series(evidence)
    outputs = {series: list(_check_series(evidence, series)) for series in shared if series[0] == "output"}
    for series in shared:
        checks = outputs.get(series) or list(_check_series(evidence, series))
        first = min(evidence.original.calls[series])
        if series[0] != "output" and any(each.status != "identical" and each.step <= first for each in checks):
            results = [each for other in outputs if _model_of(other) == _model_of(series) for each in outputs[other]]
            agree = not any(each.status == "outside" and each.step <= first for each in results)
            if agree and first_gradients_agree and (results or series[0] == "batch"):
                continue
        yield from checks
    yield from _check_evaluation_happens(evidence)


def check_batches(evidence: Evidence) -> Iterator[Check]:
    """A model's input may be another's output, so inputs stand in only where no loader's batch was seen."""
    shared = _shared_series(evidence)
    for series in [each for each in shared if each[0] == "batch"] or [each for each in shared if each[0] == "input"]:
        yield from _check_series(evidence, series)


def with_feedback(evidence: Evidence) -> Evidence:
    """A sampled action or token is the model's next input. Once rounding tips one, the runs are given other inputs."""
    original, edited = evidence.original, evidence.edited
    inputs = [series for series in original.calls if series[0] == "input"]
    whole = [series for series in inputs if series[1].endswith("whole")]
    if not original.updates and not original.losses:
        tipped = min((_first_change(original, edited, series) for series in whole), default=math.inf)
        outputs = (series for series in original.calls if series[0] == "output")
        if _FEWEST_TOKENS < tipped < math.inf and any(
            _first_change(original, edited, each) < tipped for each in outputs
        ):
            return replace(evidence, until=min(evidence.until, tipped - 1))
    is_fed_back = any(_first_change(original, other, each) < math.inf for other in evidence.others for each in inputs)
    return replace(evidence, drift=replace(evidence.drift, stretch=TIPPING)) if is_fed_back else evidence


def output_drift(evidence: Evidence) -> dict[float, float]:
    """For each observed step, the most that the other runs' outputs are off, as a share."""
    drift: dict[float, float] = {}
    for series in (series for series in evidence.original.calls if series[0] == "output"):
        sketches = functools.partial(_sketches, evidence.original, series)
        for step, share in furthest(sketches(evidence.original), list(map(sketches, evidence.others))).items():
            drift[step] = max(drift.get(step, 0), min(share, 1))
    return drift


def _shared_series(evidence: Evidence) -> list[Series]:
    return [series for series in evidence.original.calls if series in evidence.edited.calls]


def _check_scalars(evidence: Evidence, group: str, subject: str, points_of: _PointsOf, floor: float) -> Iterator[Check]:
    common = points_of(evidence.original).keys() & points_of(evidence.edited).keys()

    def means(record: Record) -> Points:
        points = points_of(record)
        blocks = (range(end - _BLOCK + 1, end + 1) for end in range(_BLOCK, record.last_step + 1, _BLOCK))
        whole = (block for block in blocks if all(step in points and step in common for step in block))
        return {block[-1]: np.mean([points[step] for step in block], 0) for block in whole}

    for name, each in ((subject, points_of), (f"{subject}, over {_BLOCK} steps", means)):
        yield from evidence.closely(group, name, each, functools.partial(_show_scalar, each), floor)


def _show_scalar(points_of: _PointsOf, record: Record, step: float) -> str:
    return number(points_of(record)[step][0])


def _check_series(evidence: Evidence, series: Series) -> Iterator[Check]:
    original, edited = evidence.original, evidence.edited
    group, subject = _names(original, series)
    moved = _moved_between_modes(original, edited, series)

    def rows(record: Record) -> dict[int, int]:
        hidden = record.values_of("hidden") if series[0] != "batch" else {}
        found = record.calls.get(series, {}).items()
        return {step: calls.rows for step, calls in found if step not in hidden and step not in moved}

    def row_mismatch(old: int, new: int) -> Mismatch | None:
        return None if old == new else (subject, counted(old, "row"), counted(new, "row"))

    def show(record: Record, step: float) -> str:
        count, total, squares = _moments(record.calls[series][int(step)])
        return f"mean {number(total / count)}, root mean square {number(math.sqrt(squares / count))}"

    def repeats(record: Record) -> dict[int, bool]:
        points = _sketches(original, series, record)
        return {int(step): not distance(points[step], points[step - 1]) for step in points if step - 1 in points}

    def repeat_mismatch(old: bool, new: bool) -> Mismatch | None:
        words = {True: "the same as in the step before", False: "new"}
        return None if old == new else (subject, words[old], words[new])

    def moment(power: int) -> _PointsOf:
        def points_of(record: Record) -> Points:
            calls = record.calls.get(series, {})
            found = {step: _moments(calls[int(step)]) for step in _sketches(original, series, record)}
            return {step: np.array([each[power] / each[0]]) for step, each in found.items()}

        return points_of

    floor = 4 * max(_FLOAT32, original.roundings[series], edited.roundings[series])
    floor = max(floor, evidence.drift.size * _IN_A_MEAN) if series[0] == "output" else floor
    floor = 0 if series[1].endswith("whole") else floor
    yield from evidence.exactly(group, rows, row_mismatch)
    yield from evidence.closely(group, subject, functools.partial(_sketches, original, series), show, floor)
    if evidence.drift.is_reseeded and series[0] != "output":  # Other batches, but of the same kind
        yield from evidence.exactly(group, repeats, repeat_mismatch)
        yield from _check_scalars(evidence, group, f"the mean of {subject}", moment(1), floor)
        yield from _check_scalars(evidence, group, f"the mean square of {subject}", moment(2), floor)


def _moved_between_modes(original: Record, edited: Record, series: Series) -> set[int]:
    """The steps in which the same calls were made, but some with gradients in one version and not in the other."""
    kind, name = series
    if kind == "batch":
        return set()
    both = [(kind, f"{mode}|{name.partition('|')[2]}") for mode in ("training", "evaluation")]

    def rows(record: Record, step: int) -> list[int]:
        tables = record.calls, record.dummy_calls
        return [sum(table.get(each, {}).get(step, Calls()).rows for table in tables) for each in both]

    pairs = {step: (rows(original, step), rows(edited, step)) for step in original.calls.get(series, ())}
    return {step for step, (old, new) in pairs.items() if old != new and sum(old) == sum(new)}


def _check_evaluation_happens(evidence: Evidence) -> Iterator[Check]:
    """Unless compiled code or a graph may hold the calls."""
    edited = evidence.edited
    if edited.events["hidden"] or edited.events["compiled"]:
        return

    def evaluates(record: Record) -> dict[int, bool]:
        steps = [step for step, name, _ in record.events["call mode"] if name.startswith("evaluation")]
        return {step: bool(steps) and steps[0] <= step for step in record.values_of("observed")}

    def mismatch(old: bool, new: bool) -> Mismatch | None:
        return ("the model's evaluation", "run", "not run") if old and not new else None

    if any(name.startswith("evaluation") for _, name, _ in evidence.original.events["call mode"]):
        yield from evidence.exactly("evaluation outputs", evaluates, mismatch)


def _sketches(original: Record, series: Series, record: Record) -> Points:
    """Only of as many rows and values as in the original: a batch may be padded further, or partly hidden."""
    sizes = {step: (calls.rows, _moments(calls)[0]) for step, calls in original.calls.get(series, {}).items()}
    return {
        step: calls.sketch[3:]
        for step, calls in record.calls.get(series, {}).items()
        if calls.sketch is not None and (calls.rows, calls.sketch[0]) == sizes.get(step)
    }


def _moments(calls: Calls) -> list[float]:
    return [0, 0, 0] if calls.sketch is None else list(calls.sketch[:3])


def _first_change(original: Record, other: Record, series: Series) -> float:
    old, new = (_sketches(original, series, each) for each in (original, other))
    return min((step for step in old.keys() & new.keys() if distance(old[step], new[step])), default=math.inf)


def _model_of(series: Series) -> list[str]:
    return series[1].split("|")[:2]


def _names(record: Record, series: Series) -> tuple[str, str]:
    kind, name = series
    mode, key, rest = name.split("|", 2)
    place, model = rest.rpartition("|")[0], record.label_of(key).label
    if kind == "batch":
        return "batches", f"the loader's batch{place}"
    during = " in evaluation" if mode == "evaluation" and record.updates else ""
    if kind == "input":
        return "batches", f"input{place} of {model}{during}"
    return "evaluation outputs" if during else "outputs", f"output{place} of {model}{during}"
