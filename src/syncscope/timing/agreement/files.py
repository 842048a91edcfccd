"""Compares the files that the versions saved."""

import functools
import os
from collections.abc import Iterator, Mapping

import numpy as np

from syncscope.timing.agreement.envelope import FACTOR, Points
from syncscope.timing.agreement.evidence import Check, Evidence, Mismatch, number
from syncscope.timing.agreement.printed import check_lines, drift_at
from syncscope.timing.agreement.record import Record
from syncscope.timing.agreement.saved import SavedFile

_GROUP = "saved files"
_SUMS = 1e-5


def check_files(evidence: Evidence, outputs: Mapping[float, float], weights: Mapping[float, float]) -> Iterator[Check]:
    """`outputs` and `weights` are how far those of the other runs are off."""
    original = evidence.original
    for key, file in {key: file for files in original.files.values() for key, file in files.items()}.items():
        versions = functools.partial(_versions, key)
        yield from evidence.exactly(_GROUP, versions, functools.partial(_file_mismatch, file.path))
        for name in file.arrays or ():
            yield from _check_array(
                evidence, key, name, f"{name} in {file.path}".removeprefix(" in "), outputs, weights
            )
        if file.lines:
            lines_of = functools.partial(_lines, key, original)
            yield from check_lines(evidence, _GROUP, f"a line of {file.path}", lines_of, outputs)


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


def _check_array(
    evidence: Evidence,
    key: str,
    name: str,
    subject: str,
    outputs: Mapping[float, float],
    weights: Mapping[float, float],
) -> list[Check]:
    def points_of(record: Record) -> Points:
        found = ((step, file.arrays or {}) for step, file in _versions(key, record).items() if file)
        return {step: arrays[name].values for step, arrays in found if name in arrays and len(arrays[name].values)}

    def show(record: Record, step: float) -> str:
        values, old, new = (points_of(each)[step] for each in (record, evidence.original, evidence.edited))
        return number(values[np.argmax(np.nan_to_num(abs(old - new), nan=np.inf)) if old.shape == new.shape else 0])

    slack = {}
    for step, values in points_of(evidence.original).items():
        # A few values may happen to drift little in the other runs. A whole number is a count of steps.
        share = max(drift_at(outputs, step), FACTOR * drift_at(weights, step)) if len(values) <= 16 else 0
        slack[step] = float(np.linalg.norm(values)) * (_SUMS + share) if (values % 1).any() else 0.0
    return evidence.closely(_GROUP, subject, points_of, show, slack=slack)


def _lines(key: str, original: Record, record: Record) -> list[tuple[int, str]]:
    """A line is given the step at which the original would write it, at an even pace."""
    last, file = max(
        ((step, file) for step, file in _versions(key, original).items() if file), key=lambda each: each[0]
    )
    own = [each for _, each in sorted(_versions(key, record).items()) if each]
    lines = own[-1].lines[: len(file.lines)] if own else []
    return [(max(last * (index + 1) // len(file.lines), 1), line) for index, line in enumerate(lines)]
