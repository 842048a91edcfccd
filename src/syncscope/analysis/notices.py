"""What a reader should know about a trace and its replay."""

from collections.abc import Iterator

from syncscope.analysis.assessment import Assessment
from syncscope.analysis.loader_limits import first_to_outrun_loader
from syncscope.findings.report import Notice
from syncscope.findings.units import counted, ms
from syncscope.graph.long_run.whole_run import WholeRun
from syncscope.read.pytorch.recorded import MarkedRecording
from syncscope.replay.baseline import Baseline
from syncscope.replay.doubts import DISAGREEMENT, POOR_REPLAY
from syncscope.trace import NS_PER_MS

LOADER_MAY_LIMIT = "loader-may-limit"
_SKEWED_MEAN, _SLOWED = 1.15, 1.1


def notices(assessment: Assessment, lacks_stacks: bool) -> list[Notice]:
    context = assessment.context
    graph, baseline = context.graph, context.baseline
    found = [(anomaly.code, anomaly.message) for anomaly in graph.anomalies]
    if lacks_stacks and (how := graph.trace.profiler.to_record_stacks):
        found.append(("no-stacks", f"The trace has no Python stacks, so it names operators and not lines. {how}"))
    if baseline is not None:
        found += [*_on_steps(baseline), *_on_replay(baseline), *_on_timings(baseline, context.whole_run)]
    found += _on_plan(assessment)
    return [Notice(code=code, message=message) for code, message in found]


def _on_steps(baseline: Baseline) -> Iterator[tuple[str, str]]:
    graph, replayed = baseline.graph, baseline.script.steps
    if graph.steps.source == "none":
        how = graph.trace.profiler.to_mark_steps
        yield "no-steps", f"No steps were found, so the figures are for one pass over the whole trace. {how}"
    elif len(graph.steps.steady) < 2:
        yield (
            "one-step",
            ("Only one step could be replayed, so the prediction assumes that it repeats. Record about five steps."),
        )
    outside = zip(("start-up before the first step", "shutdown after the last"), graph.outside_the_steps, strict=True)
    if parts := [f"{ms(ns / NS_PER_MS)} of {part}" for part, ns in outside if ns > baseline.recorded_step_ns / 2]:
        yield "outside-the-steps", f"The trace also holds {' and '.join(parts)}. Step times and gains leave that out."
    if len(replayed) < len(graph.steps.steady):
        yield (
            "partly-replayed",
            f"Of {len(graph.steps.steady):,} steady steps, the replay takes the {counted(len(replayed), 'step')} most "
            "like their average. All steps are searched for syncs and stalls.",
        )
    if waiting := graph.awaiting_requests.total:
        yield (
            "waits-for-requests",
            f"The server had no request for {ms(waiting / NS_PER_MS)}. Step times leave that out.",
        )


def _on_replay(baseline: Baseline) -> Iterator[tuple[str, str]]:
    if backlog := int(baseline.script.device.backlog.max()):
        yield (
            "earlier-work",
            f"The first GPU work starts {ms(backlog / NS_PER_MS)} after its launch, most likely behind work from "
            "before the recording. Step times leave that out.",
        )
    if baseline.error > POOR_REPLAY:
        yield (
            "poor-replay",
            f"Replayed with no fix, the step is {baseline.error:.0%} off the recorded one, so predictions are rough.",
        )
    if baseline.unexplained_share > POOR_REPLAY:
        yield (
            "unexplained-waits",
            f"{min(baseline.unexplained_share, 1):.0%} of the step is waiting that the trace does not explain, such as "
            "for another process on the GPU. Predictions keep it as it is.",
        )


def _on_plan(assessment: Assessment) -> Iterator[tuple[str, str]]:
    trusted = assessment.trusted
    if trusted and first_to_outrun_loader(trusted, assessment.diagnoses) is not None:
        speedup = trusted.replay.baseline.step_ns / trusted.plan[-1].step_ns
        yield (
            LOADER_MAY_LIMIT,
            f"With the whole plan, the DataLoader's workers must deliver {speedup:.1f}x as fast. The trace does not "
            "show whether they can. Record again after the fixes, and raise num_workers if the GPU then waits for "
            "data.",
        )


def _on_timings(baseline: Baseline, run: WholeRun | None) -> Iterator[tuple[str, str]]:
    if not len(timings := baseline.timings):
        return
    timed, mean = baseline.timed_ns, float(timings.mean())
    if abs(baseline.replayed_ns / timed - 1) > DISAGREEMENT:
        yield (
            "timings-disagree",
            f"The recorder timed a step at {ms(timed / NS_PER_MS)}, and the replay gives "
            f"{ms(baseline.replayed_ns / NS_PER_MS)}. The report uses the timing; the profiled steps may not be "
            "typical.",
        )
    if run is not None and run.median_step_ns > _SLOWED * timed:
        recording = baseline.graph.trace.recording
        reason = (
            "The profiler was detached by then, so the program's speed or the machine's load has changed."
            if isinstance(recording, MarkedRecording) and recording.detached
            else "A profiler slows launches even after it has stopped, so the run's times may be too long."
        )
        yield (
            "slower-after-profiler",
            f"A step took {ms(timed / NS_PER_MS)} before the recording, and {ms(run.median_step_ns / NS_PER_MS)} over "
            f"the run. {reason}",
        )
    if mean > _SKEWED_MEAN * timed and run is None:
        yield (
            "uneven-timings",
            f"The {len(timings)} steps timed before the recording average {ms(mean / NS_PER_MS)}, since the slowest "
            f"took {ms(timings.max() / NS_PER_MS)}. The figures are for the typical step, {ms(timed / NS_PER_MS)}.",
        )
