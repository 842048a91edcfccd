from collections.abc import Iterator

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.cpu_load import THREAD_SETTINGS, has_load_evidence
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.units import counted
from syncscope.fixes.manual import host

# A process with cores to spare is preempted a few times a second.
_MANY_SWITCHES_PER_SECOND = 50


class CpuContention(TraceRule):
    """A CPU operator splits its work over all of PyTorch's threads and waits for the slowest. When other programs, data
    loader workers or other ranks keep some cores busy, one thread is always waiting for a core, and the operator takes
    many times as long as it would with fewer threads.

    A plain trace cannot show this. The rule applies only when `syncscope run` or `syncscope.capture` has recorded the
    thread count, the load and the context switches.
    """

    name = "cpu-contention"
    title = "More threads than free cores"
    category = "host-work"
    recipes = (host.FEWER_THREADS, host.OWN_CORES)
    shown = Shown.IF_HOST_LIMITS
    bound = "host"
    action = "run fewer CPU threads"
    leads = True
    needs_gpu_work = False

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace, recording = context.graph, context.graph.trace, context.graph.trace.recording
        if recording is None or not has_load_evidence(trace):
            return
        threads, cores, others = (
            recording.intra_op_threads or 1,
            recording.usable_cores or 1,
            recording.other_busy_cores or 0,
        )
        seconds = int(graph.steps.bounds[-1] - graph.steps.bounds[0]) / 1e9
        switches = (recording.involuntary_switches or 0) / seconds
        if threads + others < cores + 0.75 or switches < _MANY_SWITCHES_PER_SECOND:
            return
        free = max(int(cores - others + 0.25), 1)
        advice = Advice(
            f"PyTorch runs {counted(threads, 'thread')} on {counted(cores, 'usable core')}, of which other processes "
            f"keep {others:.1f} busy. This process was preempted {switches:,.0f} times a second.",
            host.FEWER_THREADS(threads=counted(free, "thread"), setting=THREAD_SETTINGS[trace.framework])
            if free < threads
            else host.OWN_CORES(),
            {"threads": threads, "usable_cores": cores, "other_busy_cores": others, "switches_per_second": switches},
        )
        events = context.steady(graph.nesting.operators)[:1]
        yield Diagnosis(rule=self, advice=advice, events=events)
