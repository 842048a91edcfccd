"""Assembles the report on one trace."""

from typing import Any

from syncscope.analysis import breakdown, time_parts
from syncscope.analysis.assessment import Assessment
from syncscope.analysis.cuda_graph import graph_report, with_ways_out
from syncscope.analysis.files import displayed, rank_in_job, recorded_at
from syncscope.analysis.loader_limits import loader_limits
from syncscope.analysis.memory import memory_curve
from syncscope.analysis.notices import notices
from syncscope.analysis.prediction import Diagnoses, Predictions, rounded, to_ms
from syncscope.analysis.products import main_products
from syncscope.analysis.ranking import library_waits
from syncscope.analysis.run_weights import RunWeights
from syncscope.analysis.step_causes import with_causes
from syncscope.findings.report import (
    HOST_SYNC,
    PlanStep,
    StepKindReport,
    TraceReport,
    by_gain,
    syncs_per_step,
    with_symptoms,
)
from syncscope.graph.loop.steps import StepKind
from syncscope.graph.waiting.hidden_waits import MISSING_CALLS


def trace_report(usual: Assessment, others: list[Assessment]) -> TraceReport:
    """`others` has one assessment for each further kind of step."""
    context, findings, trusted = usual.context, usual.findings, usual.trusted
    graph, trace, steps = context.graph, context.graph.trace, context.graph.steps
    has_stacks = bool(trace.frames) or bool(trace.recording and trace.recording.sites)
    has_syncs = any(each.category == HOST_SYNC for each in with_symptoms(findings))
    lacks_calls = any(anomaly.code == MISSING_CALLS for anomaly in graph.anomalies)
    idle, step_details = breakdown.idle_and_steps(context, usual.diagnoses)
    counted = graph.syncs.start[graph.syncs.counted]
    recorded_ns = trusted.replay.baseline.recorded_step_ns if trusted else graph.steady_on_gpu.total / len(steps.steady)
    start_up_ns, shutdown_ns = graph.outside_the_steps
    kinds = zip(steps.kinds, (usual, *others), strict=False)
    cuda_graph = graph_report(usual)
    report = TraceReport(
        path=displayed(trace.source),
        rank=rank_in_job(trace),
        recorded_at=recorded_at(trace),
        world_size=trace.world_size,
        framework=trace.framework,
        steps=len(steps),
        step_source=steps.source,
        verdict=usual.verdict,
        shows_syncs=len(graph.work.linked) > 0 and trace.vendor != "other" and (has_syncs or not lacks_calls),
        has_stacks=has_stacks,
        host_syncs=len(counted),
        command=list(getattr(trace.recording, "command", ())),
        traced_syncs_per_step=round(int(steps.count(counted).sum()) / len(steps), 6),
        gpu_busy_ms=to_ms(graph.work.busy.total),
        gpu_idle_share=round(1 - context.share(graph.work.busy), 4) if len(graph.work) else None,
        recorded_step_ms=to_ms(recorded_ns),
        warnings=notices(usual, has_syncs and not has_stacks),
        findings=by_gain(with_ways_out(findings, cuda_graph)),
        items=usual.items,
        libraries=library_waits(findings, dict(trusted.by_library) if trusted else {}),
        step_kinds=[_step_kind(kind, assessment, usual) for kind, assessment in kinds],
        phases=time_parts.phases(context),
        modules=time_parts.modules(context),
        functions=time_parts.functions(context),
        kernel_classes=time_parts.kernel_classes(context),
        products=main_products(graph),
        memory=memory_curve(graph),
        parallelism=list(context.splits),
        whole_run=RunWeights(context, usual.diagnoses, trusted).report(findings),
        dormant_rules=sorted({each.rule.name for each in usual.dormant.values()}),
        cuda_graph=cuda_graph,
        idle=idle,
        step_details=with_causes(step_details, graph, usual.diagnoses),
        first_step=graph.first_step,
        start_up_ms=to_ms(start_up_ns),
        shutdown_ms=to_ms(shutdown_ns),
        regions=breakdown.regions(context),
        transfers=breakdown.transfers(context),
        devices=breakdown.devices(graph),
        traffic=breakdown.traffic(graph),
        top_operators=breakdown.top_operators(graph),
        top_kernels=breakdown.top_kernels(graph),
        **(_predicted_fields(trusted, usual.diagnoses) if trusted else {}),
    )
    report.host_syncs_per_step = syncs_per_step(report)
    if report.whole_run and report.whole_run.counts_syncs:
        report.whole_run.syncs_per_step = report.host_syncs_per_step
    return report


def _predicted_fields(predictions: Predictions, diagnoses: Diagnoses) -> dict[str, Any]:
    baseline, every_sync, reachable = predictions.replay.baseline, predictions.every_sync, predictions.reachable
    step_ns = baseline.step_ns
    return {
        "step_ms": to_ms(step_ns),
        "gpu_busy_share": round(baseline.busy_share, 4),
        "fixed_step_ms": to_ms(min(every_sync.step_ns, step_ns)),
        "reachable_step_ms": to_ms(min(reachable.step_ns, step_ns)),
        **dict(zip(("predicted_speedup", "speedup_range"), rounded(every_sync), strict=True)),
        **dict(zip(("reachable_speedup", "reachable_range"), rounded(reachable), strict=True)),
        "replay_error": round(baseline.error, 4),
        "confidence": every_sync.confidence,
        "doubts": every_sync.doubts,
        "plan": [
            PlanStep(
                findings=list(stage.fixes),
                step_ms=to_ms(stage.step_ns),
                cumulative_speedup=round(step_ns / stage.step_ns, 4),
                best_alone_speedup=round(stage.best_alone, 4),
                limit=limit,
            )
            for stage, limit in zip(predictions.plan, loader_limits(predictions, diagnoses), strict=True)
        ],
    }


def _step_kind(kind: StepKind, assessment: Assessment, usual: Assessment) -> StepKindReport:
    graph, trusted = usual.context.graph, assessment.trusted
    known = [key for key in usual.diagnoses if trusted and key in trusted.replayed]
    return StepKindReport(
        name=kind.name,
        steps=kind.members.tolist(),
        time_share=round(float(graph.periods[kind.members].sum() / graph.periods[graph.steps.warm].sum()), 4),
        verdict=assessment.verdict_alone,
        step_ms=to_ms(trusted.replay.baseline.step_ns) if trusted else None,
        predicted_speedup=rounded(trusted.every_sync)[0] if trusted else None,
        reachable_speedup=rounded(trusted.reachable)[0] if trusted else None,
        gains={key: rounded(trusted.gains[key,])[0] for key in known} if trusted else {},
    )
