"""Assembles the report on one trace."""

from collections.abc import Iterator

from syncscope.analysis import breakdown
from syncscope.analysis.files import displayed, rank_in_name
from syncscope.analysis.prediction import Predictions, rounded, to_ms
from syncscope.analysis.verdict import judge
from syncscope.findings.report import HOST_SYNC, Confidence, Finding, Notice, TraceReport
from syncscope.graph import Graph
from syncscope.rules.base import Context, Diagnosis
from syncscope.rules.slow_host_work import SlowHostWork
from syncscope.rules.tiny_kernels import TinyKernels
from syncscope.trace import Anomaly

_POOR_REPLAY, _BAD_REPLAY = 0.04, 0.15
_WIDE_RANGE = 1.4


def trace_report(context: Context, diagnoses: dict[str, Diagnosis], predictions: Predictions | None) -> TraceReport:
    graph, trace, steps = context.graph, context.graph.trace, context.graph.steps
    findings = by_gain([each.finding for each in diagnoses.values()])
    has_stacks = bool(trace.frames) or bool(trace.recording and trace.recording.sites)
    anomalies = [*graph.anomalies, *_doubts(graph, findings, has_stacks, predictions)]
    idle, step_details = breakdown.idle_and_steps(context, diagnoses)
    counted = graph.syncs.start[graph.syncs.counted]
    report = TraceReport(
        path=displayed(trace.source),
        rank=rank_in_name(trace.source) if trace.rank is None else trace.rank,
        world_size=trace.world_size,
        framework=trace.framework,
        steps=len(steps),
        step_source=steps.source,
        verdict=judge(context, findings, predictions),
        shows_syncs=len(graph.work.linked) > 0 and trace.vendor != "other",
        has_stacks=has_stacks,
        host_syncs=len(counted),
        host_syncs_per_step=round(int(steps.count(counted).sum()) / len(steps), 6),
        gpu_busy_ms=to_ms(graph.work.busy.total),
        gpu_idle_share=round(1 - context.share(graph.work.busy), 4) if len(graph.work) else None,
        recorded_step_ms=to_ms(graph.steady_on_gpu.total / len(steps.steady)),
        warnings=[Notice(code=each.code, message=each.message) for each in anomalies],
        findings=findings,
        idle=idle,
        step_details=step_details,
        regions=breakdown.regions(context),
        transfers=breakdown.transfers(context),
        devices=breakdown.devices(graph),
        traffic=breakdown.traffic(graph),
        top_operators=breakdown.top_operators(graph),
        top_kernels=breakdown.top_kernels(graph),
    )
    if predictions is not None and report.verdict.bound != "unknown":
        replay, gain = predictions.replay, predictions.by_category[HOST_SYNC]
        report.recorded_step_ms, report.step_ms = to_ms(replay.recorded_step_ns), to_ms(replay.step_ns)
        report.fixed_step_ms = to_ms(min(gain.step_ns, replay.step_ns))
        report.predicted_speedup, report.speedup_range = rounded(gain)
        report.replay_error = round(replay.error, 4)
        report.plan = predictions.plan
        report.confidence = _confidence(graph, anomalies, predictions)
    else:
        # That the host sets the pace is itself a result of the replay.
        report.findings = [each for each in findings if each.rule not in (SlowHostWork.name, TinyKernels.name)]
        for finding in findings:
            finding.predicted_speedup, finding.speedup_range, finding.harmless = None, None, False
    return report


def by_gain(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: (-(each.predicted_speedup or 0), -each.blocked_ms, each.id))


def _doubts(
    graph: Graph, findings: list[Finding], has_stacks: bool, predictions: Predictions | None
) -> Iterator[Anomaly]:
    if not has_stacks and graph.trace.framework == "torch" and any(each.category == HOST_SYNC for each in findings):
        yield Anomaly(
            "no-stacks",
            "The trace has no Python stacks, so it names operators and not lines. For exact lines, record with "
            "`syncscope run -o out train.py`; for functions, pass with_stack=True to the profiler.",
        )
    if predictions is None:
        return
    if graph.steps.source == "none":
        message = (
            "No steps were found, so the figures are for one pass over the whole trace. Call profiler.step() in a loop."
        )
        yield Anomaly("no-steps", message, True)
    elif len(graph.steps.steady) < 2:
        yield Anomaly("one-step", "Only one step could be replayed, and is taken to repeat. Record five or so.", True)
    replay = predictions.replay
    if replay.error > _POOR_REPLAY:
        message = (
            f"Replayed with no edit, the step is {replay.error:.0%} off the recorded one, so predictions are rough."
        )
        yield Anomaly("poor-replay", message, True)
    if replay.unexplained_share > _POOR_REPLAY:
        message = (
            f"{min(replay.unexplained_share, 1):.0%} of the step is waiting that the trace does not explain, such as "
            "for another process on the GPU. Predictions keep it as it is."
        )
        yield Anomaly("unexplained-waits", message, True)


def _confidence(graph: Graph, anomalies: list[Anomaly], predictions: Predictions) -> Confidence:
    gain = predictions.by_category[HOST_SYNC]
    doubts = sum(each.lowers_confidence for each in anomalies) + (gain.high > _WIDE_RANGE * gain.low)
    if doubts > 1 or predictions.replay.error > _BAD_REPLAY or graph.steps.source == "none":
        return "low"
    return "medium" if doubts else "high"
