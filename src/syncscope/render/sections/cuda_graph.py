"""What a CUDA graph can hold of the step, and the syncs in its way."""

from syncscope.findings.cuda_graph import CudaGraph, Method
from syncscope.findings.report import TraceReport, with_symptoms
from syncscope.render.plain import place_text
from syncscope.render.sections.items import Speedup
from syncscope.render.sections.section import Section

_METHODS: dict[Method, str] = {
    "whole-step": "the whole step",
    "model-calls": "`make_graphed_callables` on the model",
    "compile": '`torch.compile(mode="reduce-overhead")`',
}
_BRIEF_ROWS = 8


def cuda_graph(trace: TraceReport) -> Section | None:
    """Only where a reader would think of a graph: it is advised, or the host is the limit."""
    graph = trace.cuda_graph
    if graph is None or not (graph.advised or trace.verdict.bound == "host"):
        return None
    findings = {each.id: each for each in (*with_symptoms(trace.findings), *trace.findings)}
    # A graph of the model leaves the other syncs where they are.
    ways = [
        each
        for each in graph.ways_out
        if each.move == "stays" or (graph.advised and (each.in_model or graph.scope == "step"))
    ]
    rows = [
        (f"#{findings[each.finding].number}", place_text(findings[each.finding]), each.move, each.how) for each in ways
    ]
    rows = list(dict.fromkeys(rows))
    gains = _gains(graph, findings[graph.finding].number) if graph.finding else []
    return Section(
        title="CUDA graph",
        text=[graph.reason, *gains, "For more, run `syncscope explain cuda-graph`."],
        columns=["Sync", "Where", "Action", "How"] if rows else (),
        rows=rows,
        text_columns=(0, 1, 2, 3),
        brief=_BRIEF_ROWS if rows else None,
    )


def _gains(graph: CudaGraph, number: int) -> list[str]:
    if graph.predicted_speedup is None or graph.speedup_range is None:
        return []
    low, high = (Speedup(each) for each in graph.speedup_range)
    whole = f"{Speedup(graph.predicted_speedup)} ({low} to {high})"
    text = f"The graph is #{number} in the plan. The whole plan gives {whole}."
    if len(graph.method_speedups) > 1:
        methods = ", ".join(f"{_METHODS[name]} {Speedup(gain)}" for name, gain in graph.method_speedups.items())
        text += f" Each method without the rest of the plan: {methods}."
    return [text]
