from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.nearby_operators import is_named, operator_beside
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.diagnosis.syncs.symptoms import cause_of, symptoms_among
from syncscope.findings.report import HOST_SYNC
from syncscope.findings.units import counted
from syncscope.fixes.switches import anomaly_detection
from syncscope.graph import Graph
from syncscope.graph.arrays import distinct
from syncscope.graph.spans import Spans
from syncscope.replay.costs import Estimate, Factors, Remedy
from syncscope.trace import Kind, Role

# It checks every gradient. A hook of the user's that looks for NaN checks a few.
_LEAST_SHARE_OF_NODES = 0.3
# In the forward pass it saves a Python traceback for each node. Without one, an operator's own time is about this.
_PLAIN_OPERATOR_NS = 15_000
_OF_TRACEBACKS = Factors(0, 1, 0)  # The trace does not label that time, so at worst it is something else.


class AnomalyDetection(TraceRule):
    """`torch.autograd.set_detect_anomaly(True)` looks for NaN in every gradient that the backward pass makes, and
    reads each answer from the GPU. It also saves a Python traceback for every operator of the forward pass.

    It is a debugging aid that is easily left on. The syncs appear in every layer, but no layer is the cause.
    """

    name = "anomaly-detection"
    title = "Anomaly detection is on"
    category = HOST_SYNC
    recipes = (anomaly_detection.ANOMALY_DETECTION_OFF,)
    bound = "sync"
    problem = "Anomaly detection is on, and checks every gradient"
    action = "switch it off"
    names_cause = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace = context.graph, context.graph.trace
        if "aten::isnan" not in trace.names or not len(graph.syncs):
            return
        reads = graph.nesting.outer_op[graph.syncs.call]
        tests = operator_beside(graph, reads, -2)
        checks = is_named(graph, reads, "aten::item") & is_named(graph, tests, "aten::isnan")
        checks &= np.isin(graph.syncs.thread, trace.lane[trace.with_role(Role.BACKWARD)])
        nodes = len(distinct(trace.sequence[graph.nodes_and_origins[0]]))
        if checks.sum() < max(_LEAST_SHARE_OF_NODES * nodes, 2) or not (symptoms := symptoms_among(context, checks)):
            return
        checking = Spans.union(trace.start[tests[checks]], trace.end[reads[checks]])
        each_step, tracebacks = checks.sum() / len(graph.steps), _tracebacks(graph)
        cause = (
            f"Autograd's anomaly mode checks {counted(each_step, 'gradient')} for NaN {context.each_step}, and waits "
            "for the GPU after each. It also saves a Python traceback for each operator of the forward pass."
        )
        advice = Advice(cause, anomaly_detection.ANOMALY_DETECTION_OFF(), {"checks_per_step": each_step})
        remedy = Remedy(drops_copy=True, skipped=checking, estimate=Estimate.of([(tracebacks, _OF_TRACEBACKS)]))
        found = cause_of(self, context, symptoms, advice, remedy)
        # Which operator's gradient waits longest is an accident.
        yield replace(found, place=replace(found.place, backward_of=None, scopes=(), module=None))


def _tracebacks(graph: Graph) -> Spans:
    """An operator makes its node first, before its kernel and the operators inside it."""
    trace, origins = graph.trace, distinct(graph.nodes_and_origins[1])
    origins = origins[origins >= 0]
    inner = np.flatnonzero(np.isin(graph.nesting.parent, origins) & (trace.kind != Kind.FRAME))
    goes_on = trace.end.copy()
    np.minimum.at(goes_on, graph.nesting.parent[inner], trace.start[inner])
    return Spans.union(trace.start[origins], goes_on[origins] - _PLAIN_OPERATOR_NS)
