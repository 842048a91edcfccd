from collections.abc import Iterator

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.fixes.switches import needless_work
from syncscope.graph.arrays import distinct
from syncscope.replay.costs import Estimate, Factors, Remedy
from syncscope.trace import Role

_LEAST_NODES = 10
_WITHOUT_NODES = Factors(0.8, 0.95, 0.6)  # Tiny layers on a CPU gave 0.65. Launches take as long as before.


class NeedlessAutograd(TraceRule):
    """Outside `torch.no_grad()`, each operator makes a node for a backward pass and keeps its inputs in memory.
    Inference has no backward pass, so that work is wasted. `model.eval()` changes only dropout and normalization.
    """

    name = "needless-autograd"
    title = "Autograd records a graph that nothing uses"
    category = "launch-bound"
    recipes = (needless_work.NO_GRAD,)
    shown = Shown.IF_IT_PAYS
    bound = "host"
    action = "run the model under torch.no_grad()"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace = context.graph, context.graph.trace
        # A graph may hold the backward pass.
        if len(graph.steps) < 2 or len(trace.with_role(Role.BACKWARD, Role.GRAPH_LAUNCH)):
            return
        operators = context.steady(graph.nesting.operators)
        operators = operators[trace.sequence[operators] >= 0]
        # The number moves on only where a node was made.
        nodes = len(distinct(trace.sequence[operators])) / len(graph.steps.steady)
        if nodes < _LEAST_NODES:
            return
        cause = f"Autograd records {nodes:,.0f} operators {context.each_step}, and the trace has no backward pass."
        yield Diagnosis(
            rule=self,
            advice=Advice(cause, needless_work.NO_GRAD(), {"nodes_per_step": nodes}),
            events=operators,
            place=context.places.at(int(operators[0])),
            remedy=Remedy(estimate=Estimate.of([(context.phases.spans["forward"], _WITHOUT_NODES)])),
        )
