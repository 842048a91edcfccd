"""How further runs of the original must differ from the first, to show what the edit may do without harm."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from syncscope.inside.trial.protocol import FLOAT32_ERROR
from syncscope.timing.agreement.calls import check_batches, check_calls, check_losses
from syncscope.timing.agreement.envelope import distance
from syncscope.timing.agreement.evidence import Evidence
from syncscope.timing.agreement.record import Record
from syncscope.timing.agreement.weights import start_apart


@dataclass(frozen=True)
class Variation:
    start: int  # The first step in which the versions compute anything else
    size: float  # Of the errors that the coarser version makes
    generators: dict[str, int] = field(default_factory=dict)  # Each with the step from which the edit draws others
    workers: bool = False  # The loader's workers draw others.
    from_start: bool = False  # So do the initial parameters.

    @property
    def is_reseeded(self) -> bool:
        return bool(self.generators) or self.workers or self.from_start


def variation_for(pairs: Sequence[tuple[Record, Record]]) -> Variation | None:
    """From the records of each rank, before and after. None for as long as the models compute exactly the same."""
    starts = [step for original, edited in pairs for step in _steps_that_differ(original, edited)]
    if not starts:
        return None
    size = max((value[0] for pair in pairs for each in pair for _, _, value in each.events["rounding"]), default=0)
    generators: dict[str, int] = {}
    for original, edited in pairs:
        for generator, step in _other_streams(original, edited):
            generators[generator] = min(step, generators.get(generator, step))
    workers = any(_workers_draw_others(*pair) for pair in pairs)
    from_start = min(generators.values(), default=2) <= 1 and any(start_apart(*pair) for pair in pairs)
    return Variation(max(min(starts), 1), max(size, FLOAT32_ERROR), generators, workers, from_start)


def differ_in_precision(original: Record, edited: Record) -> bool:
    return _roundings(original).keys() != _roundings(edited).keys()


def _steps_that_differ(original: Record, edited: Record) -> Iterator[int]:
    evidence = Evidence(original, edited)
    checks = (*check_losses(evidence), *check_calls(evidence, first_gradients_agree=False))
    yield from (each.step for each in checks if each.status != "identical")
    observed = original.values_of("observed")
    for key, rows in original.weights.items():
        equal_until = 0  # The snapshots are some steps apart.
        for step in sorted(rows.keys() & edited.weights.get(key, {}).keys()):
            if distance(rows[step][1:], edited.weights[key][step][1:]):
                yield max([equal_until, *(each for each in observed if each < step - 1)]) + 1
                break
            equal_until = step
    old, new = _roundings(original), _roundings(edited)
    yield from (step for kind, step in (old | new).items() if (kind in old) != (kind in new))


def _roundings(record: Record) -> dict[tuple[float, bool], int]:
    return {(value[0], value[1]): step for step, _, value in record.events["rounding"]}


def _types(record: Record) -> set[tuple[float, bool]]:
    """The precisions that tensors have. TF32 is not among them: it rounds only inside a product."""
    return {(size, has_grad) for _, _, (size, has_grad, is_of_type) in record.events["rounding"] if is_of_type}


def _other_streams(original: Record, edited: Record) -> Iterator[tuple[str, int]]:
    if _has_stopped_drawing(original, edited):
        return
    old, new = _states(original), _states(edited)
    equal_until, found = -1, set[str]()
    for step in sorted(old.keys() & new.keys()):
        for generator in old[step].keys() & new[step].keys() - found:
            # An edit may move a step's draws in front of its first call of a model, where step 0 ends.
            has_caught_up = step == 0 and old.get(1, {}).get(generator, "unseen") == new.get(1, {}).get(generator)
            if old[step][generator] != new[step][generator] and not has_caught_up:
                found.add(generator)
                yield generator, equal_until + 1
        equal_until = step
    # Dropout lays the same numbers on other values in another memory layout, and on a GPU in another type.
    has_other_layout = original.values_of("layout").get(1) != edited.values_of("layout").get(1)
    for _, generator, _ in original.events["model draws"]:
        if has_other_layout or (generator == "cuda" and _types(original) != _types(edited)):
            yield generator, 1


def _states(record: Record) -> dict[int, dict[str, int]]:
    first = [(0, value) for _, _, value in record.events["first generators"]]
    return dict(first) | record.values_of("generators")


def _has_stopped_drawing(original: Record, edited: Record) -> bool:
    """An edit that draws no more in its model or loader, nor anywhere new, has lost dropout or augmentation."""
    if _drawn(edited) - _drawn(original):
        return False
    has_workers = any(workers for workers, _ in _workers(edited))
    calls_models = any(step == 1 for step, _, _ in edited.events["call mode"]) and not edited.events["hidden"]
    in_loader = original.events["loader draws"] and not (edited.events["loader draws"] or has_workers)
    in_model = original.events["model draws"] and not edited.events["model draws"] and calls_models
    anywhere = _drawn(original) and not (_drawn(edited) or has_workers)
    return bool(in_loader or in_model or anywhere)


def _drawn(record: Record) -> set[str]:
    """The generators that most steps draw from."""
    states = _states(record)
    steps = [step for step in record.values_of("observed") if step in states and step - 1 in states]
    changes = Counter(
        name for step in steps for name, state in states[step].items() if state != states[step - 1].get(name)
    )
    return {name for name, count in changes.items() if count > len(steps) / 2}


def _workers(record: Record) -> set[tuple[int, bool]]:
    return {(value["workers"][0], value["workers"][1]) for _, _, value in record.events["pass"]}


def _workers_draw_others(original: Record, edited: Record) -> bool:
    if _workers(original) == _workers(edited) or not any(count for count, _ in _workers(original)):
        return False
    return any(each.status != "identical" for each in check_batches(Evidence(original, edited)))
