from collections.abc import Iterator

from syncscope.findings.units import counted, ms
from syncscope.graph.arrays import median
from syncscope.replay.costs import Remedy
from syncscope.rules.base import Advice, Context, Diagnosis, TraceRule
from syncscope.rules.host_time import split_host_time
from syncscope.trace import NS_PER_MS

_FIXES = {
    "torch": (
        "Launch less often: torch.compile(model, mode='reduce-overhead') or a CUDA graph. A larger batch gives each "
        "launch more to do. In Keras, pass jit_compile=True to compile()."
    ),
    "jax": (
        "Put the whole step under one jax.jit, and several steps under lax.scan. In Keras, pass steps_per_execution "
        "to compile(). A larger batch helps too."
    ),
    "tensorflow": (
        "Wrap the step in tf.function(jit_compile=True). In Keras, pass jit_compile=True and steps_per_execution to "
        "compile(). A larger batch helps too."
    ),
}


class TinyKernels(TraceRule):
    """Each operator costs the host some microseconds of Python, dispatch and launch. When kernels take less than that,
    the GPU finishes each one before the next arrives. Nothing blocks, and no one line is slow.

    Make fewer launches, with a CUDA graph or `torch.compile`, or give each more work with a larger batch. The predicted
    gain is that of a CUDA graph over all the back-to-back launches, so it is the most that you can expect.
    """

    name = "tiny-kernels"
    title = "Kernels are shorter than their launches"
    category = "launch-bound"
    setup = (
        f"{TraceRule.setup}\n\ndef forward():\n    for _ in range(200):\n        x.mul_(1)\n\n"
        "forward()\ngraph = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph):\n    forward()"
    )
    before = "forward()"
    after = "graph.replay()"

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
        finding = self.finding(graph, host.launches, Advice(cause, _FIXES[graph.trace.framework], evidence))
        finding.blocked_ms = host.idle_issuing.total / NS_PER_MS
        yield Diagnosis(finding, host.launches, Remedy(host=host.issuing))
