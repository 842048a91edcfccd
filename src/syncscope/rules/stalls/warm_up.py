from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.findings.units import counted, ms
from syncscope.fixes.manual import host
from syncscope.graph.arrays import median
from syncscope.trace import NS_PER_MS, Role

_LEAST_SHARE = 0.05


class WarmUp(TraceRule):
    """The first steps of a program load kernels, compile, tune convolutions and grow the allocator's cache. None of
    that repeats, so it does not affect throughput. Predictions leave those steps out.

    If compilation shows in later steps too, it is not warm-up: something changes between steps, usually a shape.
    """

    name = "warm-up"
    title = "The trace includes one-off start-up costs"
    category = "warm-up"
    recipes = (host.RECORD_LATER,)
    bound = "unknown"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace, steps = context.graph, context.graph.trace, context.graph.steps
        durations = np.diff(steps.bounds)
        usual = median(durations[steps.steady.start : steps.steady.stop])
        slow = durations[steps.warm_up.start : steps.warm_up.stop]
        extra = max(int((slow - usual).sum()), graph.one_off.total)
        if graph.one_off.total < _LEAST_SHARE * usual and extra < max(2 * usual, 50 * NS_PER_MS):
            return
        marked = trace.with_role(Role.COMPILE, Role.LAZY_LOAD)
        kinds = {Role.COMPILE: "compilation", Role.LAZY_LOAD: "lazy loading of kernels"}
        seen = " and ".join(words for role, words in kinds.items() if (trace.role[marked] == role).any())
        cause = f"{ms(extra / NS_PER_MS)} went to {seen or 'start-up work'}, with the profiler on."
        if not len(graph.one_off):
            cause = (
                f"The first {counted(len(steps.warm_up), 'step')} took {ms(extra / NS_PER_MS)} longer than later ones "
                "do, with the profiler on."
            )
        fix = host.RECORD_LATER()
        recurring = graph.one_off.within(steps.bounds[:-1], steps.bounds[1:]) > _LEAST_SHARE * usual
        if len(steps.steady) > 2 and recurring[steps.steady.start : steps.steady.stop].mean() > 0.5:
            return
        elif context.share(graph.one_off) > _LEAST_SHARE:
            cause += " The trace has no steps without it, so its times are not those of a steady state."
        else:
            cause += " Step times and predictions leave it out."
        if not len(marked):
            on_host = np.flatnonzero(trace.on_host)
            began = graph.one_off.start if len(graph.one_off) else steps.bounds[:1]
            marked = on_host[np.searchsorted(trace.start[on_host], began).clip(max=len(on_host) - 1)]
        yield Diagnosis(rule=self, advice=Advice(cause, fix, {"one_off_ms": extra / NS_PER_MS}), events=marked)
