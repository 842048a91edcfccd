from collections.abc import Iterator

import numpy as np

from syncscope.findings.units import ms
from syncscope.replay.costs import Remedy
from syncscope.rules.base import Advice, Context, Diagnosis, TraceRule
from syncscope.trace import NS_PER_MS, Role

_MANY_CALLS = 20
_LEAST_SHARE = 0.05


class AllocatorChurn(TraceRule):
    """After a few steps PyTorch's caching allocator should have all the memory it needs, and stop calling the driver.
    Calls to `cudaMalloc`, `cudaFree` or `cudaHostAlloc` in every step mean that it cannot reuse what it has: caching is
    switched off, shapes keep changing, or memory is nearly full. Each call is slow, and each free also waits for the
    GPU, which `allocator-release` reports.

    Pad inputs to a few fixed sizes, allocate pinned buffers once, and try expandable segments.
    """

    name = "allocator-churn"
    title = "The allocator keeps going to the driver"
    category = "allocator"
    before = 'for length in range(4000, 4200, 8):\n    batch = torch.zeros(length, 4096, device="cuda")'
    after = 'for length in range(4000, 4200, 8):\n    batch = torch.zeros(-(-length // 256) * 256, 4096, device="cuda")'

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace = context.graph, context.graph.trace
        mallocs, frees = trace.with_role(Role.MALLOC, Role.HOST_MALLOC), trace.with_role(Role.FREE, Role.HOST_FREE)
        steady = graph.steps.steady
        counts = graph.steps.count(trace.start[mallocs])[steady.start : steady.stop]
        allocating, freeing = graph.spans(mallocs) - graph.one_off, graph.spans(frees) - graph.one_off
        released = len(context.steady(frees)) / len(steady)
        # In a single step, a growing cache looks the same as warm-up.
        recurs = (len(steady) > 1 and (counts > 0).mean() > 0.7) or released >= _MANY_CALLS
        costly = context.share(allocating) >= _LEAST_SHARE and not released
        if not recurs or not (counts.mean() >= _MANY_CALLS or costly):
            return
        evidence = {
            "allocations_per_step": float(counts.mean()),
            "frees_per_step": released,
            "allocating_ms": context.per_step_ms(allocating),
            "freeing_ms": context.per_step_ms(freeing),
        }
        cause = (
            f"The driver is asked for memory {counts.mean():,.0f} times {context.each_step} "
            f"({ms(evidence['allocating_ms'])}) and given it back {released:,.0f} times "
            f"({ms(evidence['freeing_ms'])}). A warm caching allocator does neither."
        )
        if (trace.role[context.steady(mallocs)] == Role.HOST_MALLOC).mean() > 0.5:
            fix = (
                "These are pinned host buffers: allocate them once and reuse them, instead of pin_memory() on each "
                "batch."
            )
        else:
            fix = (
                "Unset PYTORCH_NO_CUDA_MEMORY_CACHING (or _HIP_) if it is set, and remove empty_cache() calls. "
                "Otherwise pad inputs to a few sizes, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
            )
        calls = np.sort(np.concatenate([mallocs, frees]))
        finding = self.finding(graph, calls, Advice(cause, fix, evidence))
        finding.blocked_ms = (allocating | freeing).total / NS_PER_MS
        if released:
            finding.cause += " The waits in the frees, and the gain of stopping both, are under allocator-release."
        yield Diagnosis(finding, calls, None if released else Remedy(calls=mallocs))
