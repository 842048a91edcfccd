import re
from collections.abc import Iterator

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.units import ms
from syncscope.fixes.manual import metrics
from syncscope.graph.loop.phases import has_phases, launched_in
from syncscope.graph.structure.nesting import named
from syncscope.replay.costs import Estimate, Factors, Remedy

_LEAST_LAUNCHES, _LEAST_SHARE = 60, 0.25
# Ranking and counting, which a weight average or a target network never does
_MEASURES = re.compile(r"aten::(argsort|sort|topk|bincount|_?unique\w*|cumsum|histc|argmax|trapz|trapezoid)$")
_LEFT = Factors(0.15, 0.5, 0.02)


class CostlyMetrics(TraceRule):
    """Metrics such as AUROC or an F1 score for each class run hundreds of small operators. Computed in every step, they
    can take the host longer than the model does. Their syncs are only a small part of that time.

    The rule looks for operators with no gradient that follow the forward pass, and that sort or count.
    """

    name = "costly-metrics"
    title = "Metrics take much of the step"
    category = "host-work"
    recipes = (metrics.MEASURE_RARELY,)
    shown = Shown.IF_IT_PAYS
    bound = "host"
    action = "compute them less often"
    names_cause = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace, operators = context.graph, context.graph.trace, context.graph.nesting.operators
        if not has_phases(graph) or not len(spans := context.phases.spans["metrics"]):
            return
        time, rows = context.host_ms(spans), launched_in(graph, spans)
        # With stacks, a sync's finding may name the library's own remedy for this time.
        known = max((each.advice.evidence.get("skipped_host_ms", 0) for each in context.on_syncs), default=0)
        launches, operators = context.launches(rows), operators[spans.holds(trace.start[operators])]
        measures = operators[named(trace, _MEASURES.match, operators)]
        if (
            launches < _LEAST_LAUNCHES
            or time < max(_LEAST_SHARE * context.host_ms(graph.steady), 2 * known)
            or not len(measures)
        ):
            return
        cause = (
            f"After the forward pass, {trace.name_of(measures[0])} and other operators with no gradient make "
            f"{launches:,.0f} launches {context.each_step}, which take the host {ms(time)}. This is typical of "
            "metrics."
        )
        problem = f"Metrics take the host {ms(time)} {context.each_step}"
        yield Diagnosis(
            rule=self,
            advice=Advice(
                cause, metrics.MEASURE_RARELY(), {"launches_per_step": launches, "host_ms": time}, problem=problem
            ),
            events=operators,
            place=context.places.at(int(measures[0])),
            lost_ns=spans.total,
            remedy=Remedy(estimate=Estimate.of([(spans, _LEFT)], [(rows, _LEFT)])),
        )
