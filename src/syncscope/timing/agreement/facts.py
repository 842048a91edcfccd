"""Compares what can be compared exactly: settings, updates, modes and the rhythm of the batches."""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from syncscope.findings.units import counted
from syncscope.timing.agreement.evidence import Check, Evidence, Mismatch
from syncscope.timing.agreement.record import Record, Update

_IN_PYTHON, _IN_A_TENSOR = 1e-9, 1e-4  # A rate that is kept in float32 gathers rounding over many steps.


def check_facts(evidence: Evidence) -> Iterator[Check]:
    original = evidence.original

    def labelled(subject: str, show: Any) -> Any:
        def mismatch(old: Mapping[str, Any], new: Mapping[str, Any]) -> Mismatch | None:
            keys = [] if old == new else [key for key in old if new.get(key, old[key]) != old[key]]
            if not keys:
                return None
            key = min(keys, key=lambda key: original.label_of(key.partition("|")[0]).label.count("."))
            module, _, attribute = key.partition("|")
            return subject.format(original.label_of(module).label, attribute), show(old[key]), show(new[key])

        return mismatch

    names = dict.fromkeys(name for step in original.updates.values() for each in step for name in each.settings)
    for name in names:
        mismatch = functools.partial(_setting_mismatch, original, name)
        yield from evidence.exactly("optimizer settings", lambda record: record.updates, mismatch, needs_others=False)
    updated = functools.partial(_update_mismatch, original)
    yield from evidence.exactly("updated parameters", _update_counts, updated)
    yield from evidence.exactly("training modes", _modes, labelled("the mode of {}", _mode), needs_others=False)
    for name in dict.fromkeys(name for _, name, _ in original.events["call mode"]):
        model = original.label_of(name.partition("|")[2]).label
        yield from evidence.exactly(
            "training modes",
            functools.partial(Record.values_of, kind="call mode", name=name),
            functools.partial(_plain_mismatch, f"the mode in which {model} is called", _mode),
            needs_others=False,
        )
    yield from evidence.exactly(
        "module settings",
        lambda record: record.values_of("module settings"),
        labelled("{}.{}", str),
        needs_others=False,
    )
    order = functools.partial(_plain_mismatch, "the order of the samples", lambda is_: "shuffled" if is_ else "sorted")
    for name in dict.fromkeys(name for _, name, _ in original.events["shuffled"]):
        yield from evidence.exactly("batches", functools.partial(_first_order, name), order)
    yield from evidence.exactly("batches", _epoch_sizes, _epoch_mismatch)
    yield from evidence.exactly("length of the run", _goes_on, _ending_mismatch)


def are_alike(old: list[Any], new: list[Any]) -> bool:
    """Two settings, as the journal has them."""

    def is_close(one: Any, other: Any) -> bool:
        tolerance = _IN_A_TENSOR if isinstance(one, list) or isinstance(other, list) else _IN_PYTHON
        return math.isclose(_bare(one), _bare(other), rel_tol=tolerance) or repr(one) == repr(other)

    return len(old) == len(new) and all(map(is_close, old, new))


def _bare(value: Any) -> Any:
    return value[0] if isinstance(value, list) else value


def _setting_mismatch(record: Record, name: str, old: list[Update], new: list[Update]) -> Mismatch | None:
    """Parameter by parameter, so the grouping makes no difference."""
    for turn, one in _with_turns(old):
        for other_turn, other in _with_turns(new):
            values = one.settings.get(name), other.settings.get(name)
            if turn != other_turn or values[0] is None or values[1] is None or are_alike(values[0], values[1]):
                continue
            has_no_effect = name == "decoupled_weight_decay" and one.settings.get("weight_decay") == [0]
            if not has_no_effect and (shared := _shared(one.parameters, other.parameters)):
                old_text, new_text = (", ".join(_shown(_bare(part)) for part in value or ()) for value in values)
                whose = "" if len(old) == len(new) == 1 else f" for {record.label_of(min(shared)).label}"
                return f"the optimizer's {name}{whose}", old_text, new_text
    return None


def _shown(value: Any) -> str:
    return str(value) if isinstance(value, bool) else f"{value:.7g}"


def _with_turns(updates: list[Update]) -> list[tuple[int, Update]]:
    """With how many updates of the same parameters came earlier in the step."""
    return [
        (sum(bool(_shared(each.parameters, earlier.parameters)) for earlier in updates[:index]), each)
        for index, each in enumerate(updates)
    ]


@functools.lru_cache(maxsize=4096)
def _shared(one: frozenset[str], other: frozenset[str]) -> frozenset[str]:
    return one & other


@functools.lru_cache(maxsize=256)
def _counted_keys(groups: tuple[frozenset[str], ...]) -> Counter[str]:
    return Counter(key for group in groups for key in group)


def _update_counts(record: Record) -> dict[int, Counter[str]]:
    steps = range(1, record.last_step + 1) if record.updates else ()
    return {step: _counted_keys(tuple(each.parameters for each in record.updates.get(step, ()))) for step in steps}


def _update_mismatch(record: Record, old: Counter[str], new: Counter[str]) -> Mismatch | None:
    if old is new or old == new:
        return None
    key = next(key for key in sorted(old or new) + sorted(new) if old[key] != new[key])
    return f"the updates of {record.label_of(key).label}", counted(old[key], "update"), counted(new[key], "update")


def _modes(record: Record) -> dict[int, dict[str, bool]]:
    changes, modes = record.values_of("modes"), {}
    current: dict[str, bool] = {}
    for step in range(1, record.last_step + 1):
        if current := changes.get(step, current):
            modes[step] = current
    return modes


def _mode(is_training: bool) -> str:
    return "train" if is_training else "eval"


def _plain_mismatch(subject: str, show: Any, old: object, new: object) -> Mismatch | None:
    return None if old == new else (subject, show(old), show(new))


def _first_order(loader: str, record: Record) -> dict[int, bool]:
    """As if at the first step, since workers draw their indexes early."""
    return dict([(1, is_shuffled) for _, name, is_shuffled in record.events["shuffled"] if name == loader][:1])


def _epoch_sizes(record: Record) -> dict[int, set[int]]:
    """At each step that begins a pass, the numbers of samples in all passes so far. It shows a dropped last batch."""
    sizes: dict[int, set[int]] = {}
    seen: set[int] = set()
    for step, _, begun in record.events["pass"]:
        sizes[step] = seen = seen | {begun["samples"]} - {0}
    return sizes


def _epoch_mismatch(old: set[int], new: set[int]) -> Mismatch | None:
    if old <= new or new <= old:
        return None
    return "a pass over a loader", counted(max(old - new), "sample"), counted(max(new - old), "sample")


def _goes_on(record: Record) -> dict[int, bool]:
    steps = dict.fromkeys(range(1, record.last_step + 1), True)
    return steps | {record.last_step + 1: False} if record.has_ended and steps else steps


def _ending_mismatch(old: bool, new: bool) -> Mismatch | None:
    return _plain_mismatch("the run", lambda goes_on: "goes on" if goes_on else "has ended", old, new)
