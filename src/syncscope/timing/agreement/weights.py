"""Compares parameters, buffers and gradients: each model as a whole, and then each of its tensors."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from syncscope.timing.agreement.envelope import FACTOR, Points, distance, furthest
from syncscope.timing.agreement.evidence import Check, Evidence, Mismatch, number
from syncscope.timing.agreement.record import Record, Vector

_Table = Callable[[Record], Mapping[str, Mapping[int, Vector]]]

_FLOAT32 = 1e-6
_UNSEEDED = 0.05  # Far more than a disturbance leaves behind


def check_weights(evidence: Evidence) -> Iterator[Check]:
    original = evidence.original
    parameters = [key for key in original.weights if not original.label_of(key).is_buffer]
    if evidence.edited.weights:
        yield from evidence.exactly("parameters", _keys, functools.partial(_missing, original, parameters))
    for model, keys in _by_model(evidence, _weights).items():
        yield from _check_model(evidence, "parameters", f"the parameters of {model}", keys, _weights)
        moved = functools.partial(_movement, keys)
        show = functools.partial(_show_first, moved)
        yield from evidence.closely(
            "parameters", f"how far {model} has moved", moved, show, slack=_crumbs(original, keys)
        )
    for key in original.weights:
        if original.label_of(key).is_buffer:
            yield from _check_tensor(evidence, "buffers", original.label_of(key).label, key, _weights, {})


def check_gradients(evidence: Evidence) -> Iterator[Check]:
    for model, keys in _by_model(evidence, _gradients).items():
        yield from _check_model(evidence, "gradients", f"the gradients of {model}", keys, _gradients)


def start_apart(original: Record, other: Record) -> bool:
    """Whether they drew other initial parameters."""
    keys = [key for key in original.weights if not original.label_of(key).is_buffer and key in other.weights]
    pairs = [(original.weights[key].get(0), other.weights[key].get(0)) for key in keys]
    return any(distance(old, new) > _UNSEEDED * old[0] for old, new in pairs if old is not None and new is not None)


def weight_drift(evidence: Evidence) -> dict[float, float]:
    """For each snapshot, the most that the other runs' parameters are off, as a share."""
    keys = [key for keys in _by_model(evidence, _weights).values() for key in keys]
    joined = functools.partial(_joined, _weights, keys)
    return furthest(joined(evidence.original), list(map(joined, evidence.others))) if keys else {}


def _check_model(evidence: Evidence, group: str, subject: str, keys: list[str], table: _Table) -> Iterator[Check]:
    """A small tensor may happen to drift little in the other runs, so each may drift as its model does."""
    original, joined = evidence.original, functools.partial(_joined, table, keys)

    def show(record: Record, step: float) -> str:
        return f"norm {number(math.hypot(*(table(record)[key][int(step)][0] for key in keys)))}"

    whole = evidence.closely(group, subject, joined, show, _FLOAT32)
    yield from whole
    if all(each.status == "identical" for each in whole):
        return
    points = joined(original)
    base = points.get(0, 0)  # Weights drift by a share of how far they have moved.
    drift, spread = {}, furthest(points, list(map(joined, evidence.others)))
    for step, share in spread.items():
        drift[step] = share * np.linalg.norm(points[step]) / (np.linalg.norm(points[step] - base) or math.inf)
    typical = {step: np.linalg.norm(points[step]) / len(keys) for step in drift}
    for key in keys:
        rows = table(original)[key]
        sizes = {step: np.linalg.norm((rows[int(step)] - rows.get(0, 0))[1:]) for step in drift}
        # A gradient that is all but zero is made of rounding alone.
        least = {} if 0 in rows else typical
        slack = {step: float(2 * FACTOR * drift[step] * max(sizes[step], least.get(step, 0))) for step in drift}
        label = original.label_of(key).label
        yield from _check_tensor(evidence, group, label if 0 in rows else f"the gradient of {label}", key, table, slack)


def _check_tensor(
    evidence: Evidence, group: str, subject: str, key: str, table: _Table, slack: Mapping[float, float]
) -> list[Check]:
    def show(record: Record, step: float) -> str:
        return f"norm {number(table(record)[key][int(step)][0])}"

    return evidence.closely(group, subject, functools.partial(_joined, table, [key]), show, _FLOAT32, slack)


def _weights(record: Record) -> Mapping[str, Mapping[int, Vector]]:
    return record.weights


def _gradients(record: Record) -> Mapping[str, Mapping[int, Vector]]:
    return record.gradients


def _by_model(evidence: Evidence, table: _Table) -> dict[str, list[str]]:
    models: dict[str, list[str]] = {}
    for key in table(evidence.original):
        if key in table(evidence.edited) and not (label := evidence.original.label_of(key)).is_buffer:
            models.setdefault(label.model, []).append(key)
    return models


def _joined(table: _Table, keys: list[str], record: Record) -> Points:
    """At the steps that have them all. A gradient scaler expects overflows, and skips those steps."""
    rows = [table(record).get(key, {}) for key in keys]
    joined: dict[float, Vector] = {
        step: np.concatenate([each[step][1:] for each in rows]) if len(rows) > 1 else rows[0][step][1:]
        for step in set(rows[0]).intersection(*rows)
    }
    return {step: value for step, value in joined.items() if table is _weights or np.isfinite(value).all()}


def _movement(keys: list[str], record: Record) -> Points:
    """It varies far less than the direction does, and shows an average that lags or stands still."""
    points = _joined(_weights, keys, record)
    return {step: np.array([distance(value, points[0])]) for step, value in points.items() if step and 0 in points}


def _crumbs(record: Record, keys: list[str]) -> dict[float, float]:
    """What float32 leaves of the movement, and what a sketch of it misses."""
    moved, share = _movement(keys, record), 0.25 / math.sqrt(len(keys))
    points = _joined(_weights, keys, record)
    return {step: float(_FLOAT32 * np.linalg.norm(points[step]) + share * value[0]) for step, value in moved.items()}


def _show_first(points_of: Callable[[Record], Points], record: Record, step: float) -> str:
    return f"about {points_of(record)[step][0]:.3g}"


def _keys(record: Record) -> dict[int, set[str]]:
    keys: dict[int, set[str]] = {}
    for key, rows in record.weights.items():
        for step in rows:
            keys.setdefault(step, set()).add(key)
    return keys


def _missing(record: Record, parameters: list[str], old: set[str], new: set[str]) -> Mismatch | None:
    key = next((key for key in parameters if key in old and key not in new), None)
    if key is None:
        return None
    return record.label_of(key).label, key.partition(" #")[0].replace(" of shape", ", of shape"), "none of that shape"
