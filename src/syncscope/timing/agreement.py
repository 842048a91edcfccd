"""Whether two versions computed the same, judged against how much the first differs from itself."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple, get_args

import numpy as np

from syncscope.findings.bench import Agreement, Compared, Sameness

_Computed = dict[str, Any]  # What inside/observer.py read in one process
_Distance = Callable[[_Computed, _Computed], float]

_RUNS = 5
_VARIATION_FACTOR = 4  # A few runs understate how far apart two can be.
_AMPLIFYING_STEPS = 8  # After these, training has grown a rounding error into a real difference.


class _Limits(NamedTuple):
    fine: float  # What rounding explains in float32
    coarse: float  # With 16 bits or TF32
    blind: float  # Runs of one version that differ by more would hide a real change.


_LOSSES = _Limits(1e-4, 0.01, 0.02)
_OUTPUTS = _Limits(1e-4, 0.04, 0.05)
_FIRST_OUTPUTS = _Limits(1e-3, 0.1, 0.15)  # Normalizing by the batch amplifies rounding.
_COUNTS = _Limits(1e-9, 1e-9, 1e-9)
_STORED = _Limits(1e-6, 0.01, 0.02)  # Values that nothing has been computed from yet
_UPDATE_SIZE = _Limits(1e-3, 0.03, 0.05)
# Where a gradient is near zero, rounding decides its sign, and Adam takes a full step either way.
_UPDATE_DIRECTION = _Limits(0.02, 0.5, 0.6)


def judge(before: Sequence[_Computed | None], after: Sequence[_Computed | None]) -> Agreement:
    old, new = ([run for run in runs if run][:_RUNS] for runs in (before, after))
    compared = _Runs(old, new).compare() if old and new else []
    if not compared:
        return Agreement(status="unknown", message="No loss, parameter or output of a model was seen in both.")
    worst = max(compared, key=lambda each: (get_args(Sameness).index(each.status), _excess(each)))
    return Agreement(status=worst.status, message=_message(worst, compared), compared=compared)


class _Runs:
    def __init__(self, before: list[_Computed], after: list[_Computed]) -> None:
        self._before, self._after, self._all = before, after, before + after

    def compare(self) -> list[Compared]:
        compared = []
        if all(run["losses"] for run in self._all):
            compared.append(self._losses())
        updates = {run["updates"] for run in self._all}
        if len(updates) == 1 and (steps := updates.pop()):
            compared += [
                self._judged("initial parameters", 0, _STORED, lambda a, b: _apart(a["initial"], b["initial"])),
                self._judged("sizes of the updates", steps, _UPDATE_SIZE, lambda a, b: _apart(_size(a), _size(b))),
                self._judged("parameter updates", steps, _UPDATE_DIRECTION, lambda a, b: _apart(_moves(a), _moves(b))),
            ]
        if not compared and all(run["calls"] for run in self._all):
            compared.append(self._outputs())
        # In 16 bits, other random crops or half the batch move the results no more than rounding does. Exactly equal
        # results need no such check, and may come from batches that are prepared in another place.
        is_loose = any(each.status in ("within-variation", "rounding") for each in compared)
        if is_loose and any(run["is_coarse"] for run in self._all):
            compared += filter(None, [self._batches(), *self._first_pass()])
        return compared

    def _losses(self) -> Compared:
        """All of them for as long as the versions are exactly alike, and a few more."""
        length = min(len(run["losses"]) for run in self._all)
        losses = np.array([run["losses"][:length] for run in self._all])
        alike = _equal(losses, losses[0]).all(axis=0)
        first = length if alike.all() else int(alike.argmin())
        if self._before[0]["latest"] != self._after[0]["latest"]:
            first = 0
        end = min(first + _AMPLIFYING_STEPS, length)
        span = slice(min(first, end - 1), end)
        return self._judged("losses", end, _LOSSES, lambda a, b: _furthest(a["losses"][span], b["losses"][span]))

    def _batches(self) -> Compared | None:
        parts = zip(*(run["batches"] for run in self._all), strict=False)
        # One that has another type or size was only prepared differently.
        alike = [index for index, part in enumerate(parts) if len({(kind, len(values)) for kind, values in part}) == 1]

        def distance(a: _Computed, b: _Computed) -> float:
            return max(_apart(a["batches"][index][1], b["batches"][index][1]) for index in alike)

        return self._judged("first batches", 0, _STORED, distance) if alike else None

    def _first_pass(self) -> Iterator[Compared]:
        """Only what is alike in form: an edit may wrap the model, pad a batch or split it."""
        passes = [run["first_pass"] for run in self._all]
        if not all(passes) or len({each["size"] for each in passes}) > 1:
            return

        def rows(a: _Computed, b: _Computed) -> float:
            return _apart([a["first_pass"]["rows"]], [b["first_pass"]["rows"]])

        def outputs(a: _Computed, b: _Computed) -> float:
            return _call_distance(a["first_pass"], b["first_pass"])

        yield self._judged("batch sizes", 1, _COUNTS, rows)
        if len({(each["calls"], str(each["shapes"])) for each in passes}) == 1:
            yield self._judged("first outputs", 1, _FIRST_OUTPUTS, outputs)

    def _outputs(self) -> Compared:
        """Once rounding has tipped the choice of a token, the versions answer different prompts."""
        old, new = self._before[0]["calls"], self._after[0]["calls"]
        end = min(len(run["calls"]) for run in self._all)
        for index in range(1, end):
            if old[index]["tokens"] != new[index]["tokens"]:
                was_rounded = any(_call_distance(old[each], new[each]) for each in range(index))
                end = index if was_rounded else end
                break

        def distance(a: _Computed, b: _Computed) -> float:
            return max(map(_call_distance, a["calls"][:end], b["calls"][:end]))

        return self._judged("outputs", old[end - 1]["step"], _OUTPUTS, distance)

    def _judged(self, name: str, steps: int, limits: _Limits, distance: _Distance) -> Compared:
        distances = [min(distance(old, new) for old in self._before) for new in self._after]
        difference = max(distances)
        variation = max((distance(*pair) for pair in combinations(self._before, 2)), default=None)
        rounding = limits.coarse if any(run["is_coarse"] for run in self._all) else limits.fine
        status: Sameness = "unknown" if variation is None else "different"
        if not difference and not variation:
            status = "identical"
        elif variation and difference <= _VARIATION_FACTOR * variation:
            status = "within-variation" if variation <= limits.blind else "unknown"
        elif difference <= limits.fine and min(distances) <= _VARIATION_FACTOR * (variation or 0):
            status = "within-variation"  # Atomic additions change the last bits in some runs and not in others.
        elif difference <= rounding:
            status = "rounding"
        return Compared(
            name=name,
            status=status,
            steps=steps,
            difference=difference if math.isfinite(difference) else None,
            variation=variation if variation is None else min(variation, 2),
            rounding=rounding,
        )


def _moves(run: _Computed) -> Any:
    is_whole = len(run["latest"]) == len(run["initial"])
    return np.subtract(run["latest"], run["initial"]) if is_whole else np.array(run["latest"])


def _size(run: _Computed) -> list[float]:
    return [float(np.abs(_moves(run)).mean())]


def _call_distance(a: _Computed, b: _Computed) -> float:
    return max(map(_apart, a["outputs"], b["outputs"]), default=0) if a["shapes"] == b["shapes"] else math.inf


def _equal(a: Any, b: Any) -> Any:
    return (a == b) | (np.isnan(a) & np.isnan(b))


def _gaps(first: Any, second: Any) -> tuple[Any, float]:
    """The distance between each two values, and the mean size of a value."""
    a, b = np.asarray(first, float), np.asarray(second, float)
    if a.shape != b.shape or not _equal(a, b)[~(finite := np.isfinite(a) & np.isfinite(b))].all():
        return np.array([math.inf]), 1
    a, b = a[finite], b[finite]
    return (np.abs(a - b), float(max(np.abs(a).mean(), np.abs(b).mean())) or 1) if len(a) else (np.zeros(1), 1)


def _apart(first: Any, second: Any) -> float:
    gaps, size = _gaps(first, second)
    return float(gaps.mean() / size)


def _furthest(first: Any, second: Any) -> float:
    gaps, size = _gaps(first, second)
    return float(gaps.max() / size)


def _excess(compared: Compared) -> float:
    return math.inf if compared.difference is None else compared.difference / compared.rounding


def _message(worst: Compared, compared: list[Compared]) -> str:
    names = {"losses": "losses", "outputs": "outputs", "parameter updates": "parameters"}
    everything = " and ".join(names[each.name] for each in compared if each.name in names)
    extent = f"up to step {max(each.steps for each in compared)}"
    gap = "in shape, or in which values are finite" if worst.difference is None else f"by {_share(worst.difference)}"
    itself = f"differ by {_share(worst.variation)}" if worst.variation else "are identical"
    if worst.status == "identical":
        return f"The {everything} are identical, {extent}."
    if worst.status == "within-variation":
        return f"The {everything} agree as closely as two runs of the first version do, {extent}."
    if worst.status == "rounding":
        # The figure for single updates is large in 16 bits, and would alarm on its own.
        losses = next((each.difference for each in compared if each.name == "losses" and each is not worst), None)
        if losses and worst.name == "parameter updates":
            gap = f"the losses differ by {_share(losses)}, and single updates {gap}"
            return f"The {everything} agree to within rounding, {extent}: {gap}."
        return f"The {everything} agree to within rounding, {extent}: the {worst.name} differ {gap}."
    if worst.status == "different":
        return f"The {worst.name} differ {gap}, while two runs of the first version {itself}."
    if worst.variation is None:
        return f"The {worst.name} differ {gap}, and the first version ran only once, so that may be usual."
    return f"The {worst.name} of two runs of the first version {itself}, which would hide a change. Seed the script."


def _share(value: float) -> str:
    return f"{value:.0%}" if value >= 0.1 else f"{value * 100:.2g}%" if value >= 1e-5 else f"{value:.0e} of their size"
