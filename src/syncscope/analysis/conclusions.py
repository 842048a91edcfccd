"""Makes each finding, once, from its diagnosis and its prediction."""

import numpy as np
from msgspec.structs import replace

from syncscope.analysis.loader_limits import workers_for_plan
from syncscope.analysis.prediction import Diagnoses, Keys, Predictions, items_of, rounded
from syncscope.analysis.ranking import Candidate, numbered
from syncscope.analysis.root_cause import root_cause
from syncscope.analysis.run_weights import RunWeights
from syncscope.diagnosis.context import Context
from syncscope.findings.report import WORTHWHILE, Bound, Finding, FormerName, Item
from syncscope.graph import Graph
from syncscope.replay.model import Gain
from syncscope.trace import NS_PER_MS

_OF_THE_CAUSE = (
    *("title", "cause", "fix", "fix_owner", "fix_kind", "fix_parameters", "gives_up"),
    *("predicted_speedup", "speedup_range", "run_speedup", "confidence", "harmless"),
)


def conclude(
    context: Context, diagnoses: Diagnoses, predictions: Predictions | None, bound: Bound
) -> tuple[list[Finding], list[Item]]:
    weights = RunWeights(context, diagnoses, predictions)
    cause = root_cause(diagnoses, predictions, bound)
    items = numbered(_candidate(keys, weights, bound, keys == cause) for keys in items_of(diagnoses))
    return [_with_symptoms(key, item.number, weights) for item in items for key in item.findings], items


def _with_symptoms(key: str, number: int, weights: RunWeights) -> Finding:
    """A symptom has its own name, place and counts, and its cause's words and gain."""
    finding, symptoms = _finding(key, number, weights), weights.diagnoses[key].symptoms
    shared = {name: getattr(finding, name) for name in _OF_THE_CAUSE}
    own, parent = RunWeights(weights.context, symptoms, None), FormerName(id=key, rule=finding.rule, op=finding.op)
    finding.symptoms = [replace(_finding(each, number, own), symptom_of=parent, **shared) for each in symptoms]
    return finding


def _is_harmless(keys: Keys, weights: RunWeights) -> bool:
    predictions = weights.predictions
    if all(weights.diagnoses[key].run_share is not None for key in keys):
        return (weights.speedup(keys, None) or 1) < WORTHWHILE
    return predictions is not None and predictions.harmless.issuperset(
        key for key in keys if weights.diagnoses[key].run_share is None
    )


def _gain(keys: Keys, predictions: Predictions | None) -> Gain | None:
    if predictions is None:
        return None
    return predictions.gains.get(keys) or predictions.gains.get(
        tuple(key for key in keys if key in predictions.replayed) or keys[:1]
    )


def _candidate(keys: Keys, weights: RunWeights, bound: Bound, is_root_cause: bool) -> Candidate:
    diagnoses, predictions = weights.diagnoses, weights.predictions
    first, gain = diagnoses[keys[0]], _gain(keys, predictions)
    is_unpriced_limit = (
        first.remedy is None and first.trial is None and first.run_share is None and first.bound == bound
    )
    alone = {key: each.speedup if (each := _gain((key,), predictions)) else 0 for key in keys}
    return Candidate(
        findings=tuple(sorted(keys, key=lambda key: (-alone[key], key))),
        gain=gain,
        harmless=_is_harmless(keys, weights),
        run_speedup=weights.speedup(keys, gain),
        owner=first.advice.fix.owner,
        leads=is_root_cause or first.rule.leads or is_unpriced_limit or bool(first.advice.caveat),
        lost_ms=sum(diagnoses[key].lost_ns for key in keys) / NS_PER_MS,
        is_the_limit=is_root_cause
        or first.bound == bound
        or first.run_share is not None
        or (bound == "host" and first.bound == "sync"),
        hint=predictions.trials.get(keys[0], 0) if predictions else 0,
    )


def _finding(key: str, number: int, weights: RunWeights) -> Finding:
    graph, diagnosis, predictions = weights.context.graph, weights.diagnoses[key], weights.predictions
    rule, advice, place = diagnosis.rule, diagnosis.advice, diagnosis.place
    counts = graph.steps.count(graph.trace.start[diagnosis.events])
    steps_seen, run_rate = int(np.count_nonzero(counts)), weights.count_per_step(key)
    gain = predictions.gains.get((key,)) if predictions else None
    speedup, span = rounded(gain) if gain else (None, None)
    cause, fix, evidence = advice.cause, advice.fix.sentence, dict(advice.evidence)
    if predictions and diagnosis.remedy and key not in predictions.replayed:
        cause += _where_it_occurs(graph, counts, gain, "the whole run" if run_rate else "all recorded steps")
    if predictions and diagnosis.supply:
        evidence |= workers_for_plan(diagnosis.supply, predictions)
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
        steps_seen=steps_seen,
        blocked_ms=diagnosis.lost_ns / NS_PER_MS,
        waited_for=list(diagnosis.waited_for),
        predicted_speedup=speedup,
        speedup_range=span,
        harmless=_is_harmless((key,), weights),
        evidence={name: round(float(value), 4) for name, value in evidence.items()},
        number=number,
        confidence=gain.confidence if gain else None,
        fix_owner=advice.fix.owner,
        fix_kind=advice.fix.kind,
        fix_parameters=dict(advice.fix.parameters),
        gives_up=advice.fix.recipe.gives_up,
        library=diagnosis.library,
        formerly=diagnosis.formerly,
        run_speedup=weights.speedup((key,), gain),
        run_count_per_step=run_rate,
        is_ceiling=rule.is_ceiling,
        rare=run_rate is not None and 2 * steps_seen < len(counts),
    )


def _where_it_occurs(graph: Graph, counts: np.ndarray, gain: Gain | None, scope: str) -> str:
    if not counts.any():
        return " It happens only outside the steps."
    if not counts[graph.steps.warm].any():
        return " It happens only in steps that the figures leave out, such as warm-up."
    if gain is None:
        return " It is not in the replayed steps."
    return f" It is not in the typical step, so its speedup is over {scope}."
