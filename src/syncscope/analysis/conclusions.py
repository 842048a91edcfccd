"""Makes each finding, once, from its diagnosis and its prediction."""

import numpy as np

from syncscope.analysis.prediction import Diagnoses, Keys, Predictions, items_of, rounded
from syncscope.analysis.ranking import Candidate, numbered
from syncscope.diagnosis.rule import Diagnosis
from syncscope.findings.report import Bound, Finding, Item
from syncscope.graph import Graph
from syncscope.replay.model import Gain
from syncscope.trace import NS_PER_MS


def conclude(
    graph: Graph, diagnoses: Diagnoses, predictions: Predictions | None, bound: Bound
) -> tuple[list[Finding], list[Item]]:
    items = numbered(_candidate(keys, diagnoses, predictions, bound) for keys in items_of(diagnoses))
    findings = [
        _finding(graph, key, item.number, diagnoses[key], predictions) for item in items for key in item.findings
    ]
    return findings, items


def _gain(keys: Keys, predictions: Predictions | None) -> Gain | None:
    if predictions is None:
        return None
    return predictions.gains.get(keys) or predictions.gains.get(
        tuple(key for key in keys if key in predictions.replayed) or keys[:1]
    )


def _candidate(keys: Keys, diagnoses: Diagnoses, predictions: Predictions | None, bound: Bound) -> Candidate:
    first, gain = diagnoses[keys[0]], _gain(keys, predictions)
    is_unpriced_limit = first.remedy is None and first.trial is None and first.rule.bound == bound
    alone = {key: each.speedup if (each := _gain((key,), predictions)) else 0 for key in keys}
    return Candidate(
        findings=tuple(sorted(keys, key=lambda key: (-alone[key], key))),
        gain=gain,
        harmless=predictions is not None and predictions.harmless.issuperset(keys),
        owner=first.advice.fix.owner,
        leads=first.rule.leads or is_unpriced_limit or bool(first.advice.caveat),
        lost_ms=sum(diagnoses[key].lost_ns for key in keys) / NS_PER_MS,
        is_the_limit=first.rule.bound == bound or (bound == "host" and first.rule.bound == "sync"),
        hint=predictions.trials.get(keys[0], 0) if predictions else 0,
    )


def _finding(graph: Graph, key: str, number: int, diagnosis: Diagnosis, predictions: Predictions | None) -> Finding:
    rule, advice, place = diagnosis.rule, diagnosis.advice, diagnosis.place
    counts = graph.steps.count(graph.trace.start[diagnosis.events])
    gain = predictions.gains.get((key,)) if predictions else None
    speedup, span = rounded(gain) if gain else (None, None)
    cause, fix, evidence = advice.cause, advice.fix.sentence, dict(advice.evidence)
    if predictions and diagnosis.remedy and key not in predictions.replayed:
        cause += _where_it_occurs(graph, counts, gain)
    if predictions and (trial := diagnosis.trial):
        evidence[trial.evidence] = predictions.trials[key]
        once = ", once the rest is fixed" if predictions.plan else ""
        fix += trial.sentence.format(gain=predictions.trials[key], once=once)
    return Finding(
        id=key,
        rule=rule.name,
        category=rule.category,
        title=advice.title or rule.title,
        cause=cause,
        fix=fix,
        op=diagnosis.op,
        related_op=diagnosis.related_op,
        after_op=diagnosis.after_op,
        module=place.module,
        scopes=list(place.scopes),
        stack=list(place.stack),
        location=place.location,
        library_frame=place.library_frame,
        in_backward=place.backward_of is not None,
        count=len(diagnosis.events),
        count_per_step=round(int(counts.sum()) / len(counts), 6),
        steps_seen=int(np.count_nonzero(counts)),
        blocked_ms=diagnosis.lost_ns / NS_PER_MS,
        waited_for=list(diagnosis.waited_for),
        predicted_speedup=speedup,
        speedup_range=span,
        harmless=predictions is not None and key in predictions.harmless,
        evidence={name: round(float(value), 4) for name, value in evidence.items()},
        number=number,
        confidence=gain.confidence if gain else None,
        fix_owner=advice.fix.owner,
        fix_kind=advice.fix.kind,
        fix_parameters=dict(advice.fix.parameters),
        gives_up=advice.fix.recipe.gives_up,
        library=diagnosis.library,
        formerly=diagnosis.formerly,
    )


def _where_it_occurs(graph: Graph, counts: np.ndarray, gain: Gain | None) -> str:
    if not counts.any():
        return " It happens only outside the steps."
    if not counts[graph.steps.warm].any():
        return " It happens only in steps that the figures leave out, such as warm-up."
    if gain is None:
        return " It is not in the replayed steps."
    return " It is not in the usual step, so its gain is over all recorded steps."
