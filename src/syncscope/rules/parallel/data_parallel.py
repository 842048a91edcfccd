from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.host_time import data_parallel_calls
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.findings.units import ms, size
from syncscope.fixes.manual import devices
from syncscope.graph.arrays import groups
from syncscope.graph.structure.nesting import named
from syncscope.trace import Ints, Kind, Role


class DataParallel(TraceRule):
    """`nn.DataParallel` drives every GPU from one process. Each step it puts the whole batch on the first GPU and
    scatters it, copies the model to the others, runs the replicas in threads that compete for the GIL, and gathers
    outputs and gradients on the first GPU again. That GPU fills up first, and the others wait.

    `DistributedDataParallel` has a process for each GPU, which loads its own shard and keeps its own model.
    """

    name = "data-parallel"
    title = "nn.DataParallel drives all GPUs from one process"
    category = "data-parallel"
    recipes = (devices.USE_DDP,)
    bound = "host"
    action = "move from nn.DataParallel to DistributedDataParallel"
    leads = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace = context.graph, context.graph.trace
        calls = context.once(data_parallel_calls)

        def time_in(*names: str) -> float:
            return context.per_step_ms(
                graph.spans(np.flatnonzero(named(trace, names.__contains__) & (trace.kind == Kind.OP)))
            )

        evidence = {
            "scatter_ms": time_in("Scatter"),
            "replicate_ms": time_in("Broadcast", "BroadcastBackward"),
            "gather_ms": time_in("Gather"),
        }
        if not len(calls) or not (evidence["replicate_ms"] or evidence["gather_ms"]):
            return
        cause = (
            f"Each step it scatters the batch ({ms(evidence['scatter_ms'])}), copies the model and collects its "
            f"gradients ({ms(evidence['replicate_ms'])}) and gathers the outputs ({ms(evidence['gather_ms'])}). "
            "The times are with the profiler on."
        )
        cause += _staging(context, calls, evidence) + _turns(context, calls, evidence)
        advice = Advice(cause, devices.USE_DDP(), evidence)
        yield Diagnosis(rule=self, advice=advice, events=calls, place=context.places.at(int(calls[0])))


def _staging(context: Context, calls: Ints, evidence: dict[str, float]) -> str:
    graph, trace, work = context.graph, context.graph.trace, context.graph.work
    uploads = work.linked[trace.role[work.event[work.linked]] == Role.TO_DEVICE]
    staged = uploads[~graph.spans(calls).holds(work.launched[uploads])]
    nbytes = trace.nbytes[work.event].clip(min=0)
    if nbytes[staged].sum() <= nbytes[uploads].sum() / 2:
        return ""
    evidence["staged_bytes"] = float(nbytes[staged].sum() / len(calls))
    device = np.bincount(work.device[staged], nbytes[staged]).argmax()
    return f" The whole batch ({size(evidence['staged_bytes'])}) goes to GPU {device} first."


def _turns(context: Context, calls: Ints, evidence: dict[str, float]) -> str:
    """The profiler does not follow replica threads, so their launches are all that shows of them."""
    graph, trace = context.graph, context.graph.trace
    forward, launches = graph.spans(calls), trace.with_role(Role.LAUNCH)
    launches = launches[forward.holds(trace.start[launches]) & (trace.lane[launches] != graph.threads.main)]
    each = [graph.spans(launches[rows]).total for _, rows in groups(trace.lane[launches])]
    if len(each) < 2:
        return ""
    evidence["forward_ms"] = context.per_step_ms(forward)
    evidence["forward_gpu_idle_ms"] = context.per_step_ms(forward - graph.work.busy)
    evidence["replica_overlap"] = 1 - graph.spans(launches).total / max(sum(each), 1)
    if evidence["forward_gpu_idle_ms"] < 0.3 * evidence["forward_ms"]:
        return ""
    return (
        f" The replica threads compete for Python's GIL: the forward pass takes {ms(evidence['forward_ms'])}, and no "
        f"GPU works for {ms(evidence['forward_gpu_idle_ms'])} of it."
    )
