import math
from collections.abc import Iterator

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.findings.units import ms
from syncscope.fixes import workers
from syncscope.fixes.manual import host
from syncscope.replay.costs import Remedy
from syncscope.trace import NS_PER_MS, Role

_LEAST_SHARE = 0.08
_HEADROOM = 1.2  # Batches take uneven times


class SlowDataLoader(TraceRule):
    """Time in the data loader is free while the GPU still has work queued. This rule counts only the part in which the
    GPU sat idle.

    With `num_workers=0` the training process decodes every sample itself. With workers, a wait means that they cannot
    keep up: add more, or make each sample cheaper.
    """

    name = "slow-data-loader"
    title = "The GPU waits for the data loader"
    category = "input-pipeline"
    recipes = (workers.ADD_WORKERS, workers.MORE_WORKERS)
    bound = "input"
    problem = "The GPU waits for data"
    action = "load batches ahead of it"
    is_ceiling = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace = context.graph, context.graph.trace
        starved = context.idle.caused_by("input")
        if context.share(starved) < _LEAST_SHARE:
            return
        loads = graph.in_foreground(trace.with_role(Role.DATA_LOAD))
        loads = loads[graph.nesting.nearest_to(graph.nesting.parent[loads], trace.role == Role.DATA_LOAD) < 0]
        longest = int(loads[(trace.end[loads] - trace.start[loads]).argmax()])
        evidence = {"loader_ms": context.per_step_ms(graph.loading), "gpu_idle_ms": context.per_step_ms(starved)}
        cause = (
            f"Getting a batch takes {ms(evidence['loader_ms'])} {context.each_step}, and the GPU is idle for "
            f"{ms(evidence['gpu_idle_ms'])} of that."
        )
        loading, rest = context.host_ms(graph.loading), _rest_of_step_ms(context)
        if trace.framework in host.PREFETCH:
            fix = host.PREFETCH[trace.framework]()
        elif "SingleProcess" in trace.name_of(longest):
            cause += " The loader has no workers, so the training process prepares every sample itself."
            evidence["workers_needed"] = math.ceil(_HEADROOM * loading / rest)
            fix = workers.ADD_WORKERS(workers=f"{evidence['workers_needed']:.0f}")
        else:
            cause += " The loader's workers do not keep up."
            # Busy workers deliver one batch for each step as it is now.
            evidence["workers_factor"] = (
                _HEADROOM * (context.baseline.step_ns / NS_PER_MS if context.baseline else 0) / rest
            )
            fix = workers.MORE_WORKERS(factor=f"{max(evidence['workers_factor'], _HEADROOM):.1f}")
        yield Diagnosis(
            rule=self,
            advice=Advice(cause, fix, evidence),
            events=loads,
            place=context.places.at(longest),
            lost_ns=starved.total,
            remedy=Remedy(host=graph.loading),
        )


def _rest_of_step_ms(context: Context) -> float:
    """The least that a step could take with an instant loader: the GPU's work, or the host's other work."""
    graph = context.graph
    return max(context.gpu_per_step_ms(graph.work.busy), context.host_ms(graph.steady - graph.loading), 1e-3)
