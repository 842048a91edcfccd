"""One way, for one kind of step: from the graph to diagnoses, to predictions, to findings, to the verdict."""

from collections.abc import Sequence

from msgspec import Struct

from syncscope.analysis.conclusions import conclude
from syncscope.analysis.prediction import Diagnoses, Predictions, predict
from syncscope.analysis.verdict import find_bound, judge, with_caveats
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.finding_ids import identify
from syncscope.diagnosis.rule import Diagnosis, Shown
from syncscope.diagnosis.syncs.symptoms import with_symptoms_inside
from syncscope.findings.report import Finding, Item, Verdict
from syncscope.rules import TRACE_RULES


class Assessment(Struct, frozen=True):
    context: Context
    diagnoses: Diagnoses  # By finding id
    predictions: Predictions | None
    trusted: Predictions | None  # The same, unless the verdict is that the trace cannot tell
    findings: list[Finding]
    items: list[Item]
    verdict_alone: Verdict  # Of these steps, as if there were no others
    dormant: Diagnoses  # These have no finding, since their fix would gain nothing yet.

    @property
    def verdict(self) -> Verdict:
        return with_caveats(self.verdict_alone, self.context.graph, self.diagnoses)


def assess(context: Context, on_syncs: Sequence[Diagnosis], is_modelled: bool) -> Assessment:
    rules = [rule for rule in TRACE_RULES if is_modelled or not rule.needs_gpu_work]
    diagnoses = with_symptoms_inside(identify([*on_syncs, *(found for rule in rules for found in rule.check(context))]))
    predictions = predict(context, context.baseline, diagnoses) if context.baseline else None
    bound = find_bound(context, predictions)
    trusted = predictions if bound != "unknown" else None
    shown = {key: each for key, each in diagnoses.items() if _stands(key, each, context, trusted)}
    findings, items = conclude(context, shown, trusted, bound)
    dormant = {key: each for key, each in diagnoses.items() if trusted and key not in shown}
    verdict = judge(context, bound, shown, findings, trusted)
    return Assessment(context, shown, predictions, trusted, findings, items, verdict, dormant)


def _stands(key: str, diagnosis: Diagnosis, context: Context, trusted: Predictions | None) -> bool:
    if trusted is not None:
        return key not in trusted.moot
    # With no GPU, the host is the limit for certain.
    return diagnosis.shown == Shown.ALWAYS or not len(context.graph.work)
