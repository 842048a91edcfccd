from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.findings.units import ms
from syncscope.fixes.manual import copies, host
from syncscope.replay.costs import Remedy
from syncscope.trace import Role

_MANY_CALLS = 20
_LEAST_SHARE = 0.05


class AllocatorChurn(TraceRule):
    """After a few steps PyTorch's caching allocator should have all the memory it needs, and stop calling the driver.
    Calls to `cudaMalloc`, `cudaFree` or `cudaHostAlloc` in every step mean that it cannot reuse what it has: caching is
    switched off, shapes keep changing, or memory is nearly full. Each call is slow, and each free also waits for the
    GPU, which `allocator-release` reports.

    Pad inputs to a few fixed sizes, release pinned tensors, and try expandable segments.
    """

    name = "allocator-churn"
    title = "The allocator calls the driver in every step"
    category = "allocator"
    recipes = (host.PAD_FOR_ALLOCATOR, copies.RELEASE_PINNED_TENSORS)

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace = context.graph, context.graph.trace
        mallocs, frees = trace.with_role(Role.MALLOC, Role.HOST_MALLOC), trace.with_role(Role.FREE, Role.HOST_FREE)
        steady = graph.steps.steady
        counts = graph.steps.count(trace.start[mallocs])[steady.start : steady.stop]
        allocating, freeing = graph.spans(mallocs) - graph.one_off, graph.spans(frees) - graph.one_off
        released = len(context.steady(frees)) / len(steady)
        # In a single step, a growing cache looks the same as warm-up.
        recurs = (len(steady) > 1 and (counts > 0).mean() > 0.7) or released >= _MANY_CALLS
        # Pinning takes milliseconds, so it need not happen in every step to matter.
        recurs |= len(steady) > 1 and bool((trace.role[context.steady(mallocs)] == Role.HOST_MALLOC).any())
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
            f"({ms(evidence['freeing_ms'])}), with the profiler on. After warm-up, the caching allocator should do "
            "neither."
        )
        is_pinned = (trace.role[context.steady(mallocs)] == Role.HOST_MALLOC).mean() > 0.5
        if released:
            cause += " The finding allocator-release has the waits in the frees, and the speedup from stopping both."
        yield Diagnosis(
            rule=self,
            advice=Advice(cause, copies.RELEASE_PINNED_TENSORS() if is_pinned else host.PAD_FOR_ALLOCATOR(), evidence),
            events=np.sort(np.concatenate([mallocs, frees])),
            lost_ns=(allocating | freeing).total,
            remedy=None if released else Remedy(calls=mallocs),
        )
