"""One cause can make many syncs. Its finding then holds theirs, which keep their ids for baselines and settings."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, Rule, SyncRule
from syncscope.graph.arrays import NONE
from syncscope.replay.costs import Remedy
from syncscope.trace import Ints, Mask

_MOST_OF_THEM = 0.8


def symptoms_among(context: Context, explained: Mask) -> list[Diagnosis]:
    """The findings on syncs that a cause explains, given which of the trace's syncs it does."""
    return [each for each in context.on_syncs if explained[each.syncs].mean() >= _MOST_OF_THEM]


def syncs_of(symptoms: Sequence[Diagnosis]) -> Ints:
    return np.sort(np.concatenate([NONE, *(each.syncs for each in symptoms)]))


def cause_of(rule: Rule, context: Context, symptoms: Sequence[Diagnosis], advice: Advice, remedy: Remedy) -> Diagnosis:
    """A finding that stands for these syncs, at the place of the one that blocks longest."""
    syncs, worst = syncs_of(symptoms), max(symptoms, key=lambda each: each.lost_ns)
    return Diagnosis(
        rule=rule,
        advice=advice,
        events=context.graph.syncs.call[syncs],
        place=worst.place,
        lost_ns=sum(each.lost_ns for each in symptoms),
        op=worst.op,
        remedy=replace(remedy, syncs=syncs),
        syncs=syncs,
        waited_for=worst.waited_for,
    )


def with_symptoms_inside(diagnoses: Mapping[str, Diagnosis]) -> dict[str, Diagnosis]:
    """Moves each finding on syncs into the first cause that names them."""
    left = dict(diagnoses)
    for key, cause in diagnoses.items():
        if len(cause.syncs) and not isinstance(cause.rule, SyncRule):
            taken = [
                name for name, each in left.items() if isinstance(each.rule, SyncRule) and each.syncs[0] in cause.syncs
            ]
            left[key] = replace(cause, symptoms={name: left.pop(name) for name in taken})
    return left
