from collections.abc import Iterator

from syncscope.advice import graphs
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.host_time import split_host_time
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.units import counted, ms
from syncscope.graph.arrays import median
from syncscope.replay.costs import Remedy


class TinyKernels(TraceRule):
    """Each operator costs the host some microseconds of Python, dispatch and launch. When kernels take less than that,
    the GPU finishes each one before the next arrives. Nothing blocks, and no one line is slow.

    Make fewer launches, with a CUDA graph or `torch.compile`, or give each more work with a larger batch. The predicted
    gain is that of a CUDA graph over all the back-to-back launches, so it is the most that you can expect.
    """

    name = "tiny-kernels"
    title = "Kernels are shorter than their launches"
    category = "launch-bound"
    recipes = (graphs.CAPTURE,)
    shown = Shown.IF_HOST_LIMITS
    bound = "host"
    action = "make fewer, larger launches"
    comes_last = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, work, host = context.graph, context.graph.work, split_host_time(context)
        if not host.launch_bound:
            return
        launches = len(context.steady(host.launches)) / len(graph.steps.steady)
        evidence = {
            "launches_per_step": launches,
            "median_kernel_us": median(work.end - work.start) / 1000,
            "host_us_per_launch": context.per_step_ms(host.issuing - graph.blocked) / launches * 1000,
            "gpu_idle_ms": context.per_step_ms(host.idle_issuing),
        }
        cause = (
            f"The host makes {counted(round(launches), 'launch', 'es')} {context.each_step}, one every "
            f"{evidence['host_us_per_launch']:.0f} µs under the profiler, and the typical kernel takes "
            f"{evidence['median_kernel_us']:.0f} µs. The GPU is idle between them for {ms(evidence['gpu_idle_ms'])}."
        )
        yield Diagnosis(
            rule=self,
            advice=Advice(cause, graphs.CAPTURE(), evidence),
            events=host.launches,
            lost_ns=host.idle_issuing.total,
            remedy=Remedy(host=host.issuing),
        )
