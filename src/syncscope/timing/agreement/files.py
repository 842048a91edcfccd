"""Compares the files that the versions saved."""

import functools
import math
import os
from collections.abc import Iterator, Mapping

import numpy as np

from syncscope.timing.agreement.envelope import FACTOR, Points, distance
from syncscope.timing.agreement.evidence import Check, Evidence, Mismatch, number
from syncscope.timing.agreement.lines import is_score
from syncscope.timing.agreement.printed import check_lines, drift_at, printed_scores
from syncscope.timing.agreement.record import Record
from syncscope.timing.agreement.saved import SavedFile
from syncscope.timing.agreement.scores import room_for_tipped_answers

_ByStep = Mapping[float, float]

_FEW = 16  # Values
_GROUP = "saved files"
_SUMS = 1e-5


def check_files(evidence: Evidence, outputs: _ByStep, weights: _ByStep) -> Iterator[Check]:
    """`outputs` and `weights` are how far those of the other runs are off."""
    original = evidence.original
    for key, file in _latest(original).items():
        versions = functools.partial(_versions, key)
        if _is_best(key) and not any(versions(evidence.edited).values()) and _has_a_tipped_score(evidence):
            continue  # The score decides whether it is saved.
        yield from evidence.exactly(_GROUP, versions, functools.partial(_file_mismatch, file.path))
        typical = _typical_drift(evidence, key)
        for name in file.arrays or ():
            subject = f"{name} in {file.path}".removeprefix(" in ")
            slack = _slack(original, key, name, typical, outputs, weights)
            if _is_a_score(file, name):
                slack = {step: slack[step] + room for step, room in _room(evidence, key, name, outputs).items()}
            yield from _check_array(evidence, key, name, subject, slack)
        if file.lines:
            lines_of = functools.partial(_lines, key, original)
            yield from check_lines(evidence, _GROUP, f"a line of {file.path}", lines_of, outputs)


def _latest(record: Record) -> dict[str, SavedFile]:
    return {key: file for files in record.files.values() for key, file in files.items()}


def _versions(key: str, record: Record) -> dict[int, SavedFile | None]:
    return {step: files.get(key) or _moved(key, files) for step, files in record.files.items()}


def _moved(key: str, files: Mapping[str, SavedFile]) -> SavedFile | None:
    """The versions may be given other output folders."""
    return next((file for other, file in files.items() if os.path.basename(other) == os.path.basename(key)), None)


def _file_mismatch(path: str, old: SavedFile | None, new: SavedFile | None) -> Mismatch | None:
    if old is None or old.is_empty:
        return None
    if new is None or (new.is_empty and old.arrays):
        return path, "saved", "empty" if new else "not saved"
    if old.arrays is None or new.arrays is None:
        return None
    for name in (*old.arrays, *new.arrays):
        before, after = (each[name].form if name in each else "absent" for each in (old.arrays, new.arrays))
        if before != after and (before, after) != ("absent", "a number"):
            return f"{name} in {path}".removeprefix(" in "), before, after
    return None


def _values(key: str, name: str, record: Record) -> Points:
    found = ((step, file.arrays or {}) for step, file in _versions(key, record).items() if file)
    return {step: arrays[name].values for step, arrays in found if name in arrays and len(arrays[name].values)}


def _is_a_score(file: SavedFile, name: str) -> bool:
    return (file.arrays or {})[name].form == "a number" and is_score(name.rpartition(".")[2])


def _room(evidence: Evidence, key: str, name: str, outputs: _ByStep) -> dict[float, float]:
    """What the program prints tells whether its scores are percentages."""
    points_of = functools.partial(_values, key, name)
    scores = {step: values[0] for step, values in points_of(evidence.original).items()}
    all_scores = [*printed_scores(evidence.original), *scores.values()]
    drifts = {step: drift_at(outputs, step) for step in scores}
    return room_for_tipped_answers(evidence, scores, points_of, all_scores, drifts)


def _has_a_tipped_score(evidence: Evidence) -> bool:
    """In a file that each epoch writes. That file's own check judges how far."""
    files = {key: file for key, file in _latest(evidence.original).items() if not _is_best(key)}
    for key, file in files.items():
        for name in filter(functools.partial(_is_a_score, file), file.arrays or ()):
            old, new = (_values(key, name, each) for each in (evidence.original, evidence.edited))
            if any(distance(old[step], new[step]) for step in old.keys() & new.keys()):
                return True
    return False


def _is_best(key: str) -> bool:
    return "best" in os.path.basename(key).lower()


def _typical_drift(evidence: Evidence, key: str) -> dict[float, float]:
    """For each step, how far one value of the file's tensors is off in the other runs."""
    drifts: dict[float, list[float]] = {}
    for step, file in _versions(key, evidence.original).items():
        for other in filter(None, (_versions(key, each).get(step) for each in evidence.others)):
            old, new = (file and file.arrays) or {}, other.arrays or {}
            pairs = ((old[name].values, new[name].values) for name in old.keys() & new.keys())
            gaps = (distance(one, two) / math.sqrt(len(one)) for one, two in pairs if len(one) > _FEW)
            drifts.setdefault(step, []).extend(filter(math.isfinite, gaps))
    return {step: float(np.quantile(each, 0.75)) for step, each in drifts.items() if each}


def _slack(
    original: Record, key: str, name: str, typical: _ByStep, outputs: _ByStep, weights: _ByStep
) -> dict[float, float]:
    """One tensor may happen to drift little in the other runs: an early update of Adam's flips a few signs, or none."""
    slack = {}
    for step, values in _values(key, name, original).items():
        share = max(drift_at(outputs, step), FACTOR * drift_at(weights, step)) if len(values) <= _FEW else 0
        like_the_rest = 2 * typical.get(step, 0) * math.sqrt(len(values)) if len(values) > 1 else 0
        is_count = not (values % 1).any()
        slack[step] = 0.0 if is_count else float(np.linalg.norm(values)) * (_SUMS + share) + like_the_rest
    return slack


def _check_array(evidence: Evidence, key: str, name: str, subject: str, slack: _ByStep) -> list[Check]:
    points_of = functools.partial(_values, key, name)

    def show(record: Record, step: float) -> str:
        values, old, new = (points_of(each)[step] for each in (record, evidence.original, evidence.edited))
        return number(values[np.argmax(np.nan_to_num(abs(old - new), nan=np.inf)) if old.shape == new.shape else 0])

    return evidence.closely(_GROUP, subject, points_of, show, slack=slack)


def _lines(key: str, original: Record, record: Record) -> list[tuple[int, str]]:
    """A line is given the step at which the original would write it, at an even pace."""
    last, file = max(
        ((step, file) for step, file in _versions(key, original).items() if file), key=lambda each: each[0]
    )
    own = [each for _, each in sorted(_versions(key, record).items()) if each]
    lines = own[-1].lines[: len(file.lines)] if own else []
    return [(max(last * (index + 1) // len(file.lines), 1), line) for index, line in enumerate(lines)]
