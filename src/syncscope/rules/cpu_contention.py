from collections.abc import Iterator

from syncscope.findings.units import counted
from syncscope.rules.base import Advice, Context, Diagnosis, TraceRule
from syncscope.trace import Trace

THREAD_SETTINGS = {
    "torch": "torch.set_num_threads(n) or OMP_NUM_THREADS",
    "jax": "OMP_NUM_THREADS for NumPy, and taskset to give the process cores of its own",
    "tensorflow": "tf.config.threading.set_intra_op_parallelism_threads(n) and set_inter_op_parallelism_threads(n)",
}
# A process with cores to spare is preempted a few times a second.
_MANY_SWITCHES_PER_SECOND = 50


def has_load_evidence(trace: Trace) -> bool:
    recording = trace.recording
    return recording is not None and None not in (recording.usable_cores, recording.other_busy_cores)


class CpuContention(TraceRule):
    """A CPU operator splits its work over all of PyTorch's threads and waits for the slowest. When other programs, data
    loader workers or other ranks keep some cores busy, one thread is always waiting for a core, and the operator takes
    many times as long as it would with fewer threads.

    A plain trace cannot show this. The rule speaks only when `syncscope run` or `syncscope.capture` has recorded the
    thread count, the load and the context switches.
    """

    name = "cpu-contention"
    title = "More threads than free cores"
    category = "host-work"
    setup = "import os\n\nimport torch"
    before = "torch.set_num_threads(os.cpu_count())"
    after = "torch.set_num_threads(4)  # The cores that this process really has to itself"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace, recording = context.graph, context.graph.trace, context.graph.trace.recording
        if recording is None or not has_load_evidence(trace) or not (context.host_limits or not len(graph.work)):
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
            f"keep {others:.1f} busy. This process was taken off a core {switches:,.0f} times a second.",
            f"Use at most {counted(free, 'thread')}, with {THREAD_SETTINGS[trace.framework]}, or give the job more "
            "cores."
            if free < threads
            else "Give the job cores of its own, or run fewer data loader workers and other programs beside it.",
            {"threads": threads, "usable_cores": cores, "other_busy_cores": others, "switches_per_second": switches},
        )
        events = context.steady(graph.nesting.operators)[:1]
        yield Diagnosis(self.finding(graph, events, advice), events)
