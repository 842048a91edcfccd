from collections.abc import Iterator

import numpy as np

from syncscope.findings.report import WORTHWHILE
from syncscope.findings.units import ms
from syncscope.graph.arrays import distinct
from syncscope.graph.culprits import find_culprits, stack_hint
from syncscope.replay.costs import Edit
from syncscope.rules.base import Advice, Context, Diagnosis, TraceRule
from syncscope.rules.cpu_contention import THREAD_SETTINGS, has_load_evidence
from syncscope.rules.host_time import split_host_time
from syncscope.trace import NS_PER_MS


class SlowHostWork(TraceRule):
    """The GPU is idle because the host is busy with something else: preprocessing, CPU operators, callbacks, logging.
    No sync is involved, and the host would be just as late without one.

    Move the work to data loader workers or to the GPU, do it less often, or make it cheaper. How much that gains
    depends on how much of it goes, so the finding gives the gain of halving it, and `syncscope what-if --host` any
    other.
    """

    name = "slow-host-work"
    title = "The GPU waits for work on the host"
    category = "host-work"
    setup = "import torch\n\nbatch = torch.randn(4096, 512).pin_memory()"
    before = 'x = torch.tanh(batch).to("cuda", non_blocking=True)'
    after = 'x = torch.tanh(batch.to("cuda", non_blocking=True))'

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, host = context.graph, split_host_time(context)
        if not host.work_bound or context.replay is None:
            return
        fixed = [range(len(context.replay.remedies))]
        halved = Edit(host=[(graph.steady - host.issuing - graph.blocked - graph.loading, 0.5)])
        gain = float(context.replay.steps_ns(fixed)[0] / context.replay.steps_ns(fixed, halved)[0])
        idle = host.idle_elsewhere & graph.steady
        if gain < WORTHWHILE or not len(idle):
            return
        culprits = find_culprits(graph, idle)
        listed = ", ".join(f"{each.name} ({ms(each.ns / len(graph.steps.steady) / NS_PER_MS)})" for each in culprits)
        evidence = {"gpu_idle_ms": context.per_step_ms(idle), "speedup_if_halved": gain}
        cause = (
            f"The GPU is idle for {ms(evidence['gpu_idle_ms'])} {context.each_step} while the host runs {listed}."
            f"{stack_hint(graph, culprits)}"
        )
        fix = (
            "Move that work into data loader workers or onto the GPU, or do it less often. Halving it would give "
            f"{gain:.2f}x{', once the rest is fixed' if context.replay.remedies else ''}."
        )
        if not has_load_evidence(graph.trace):
            fix += (
                " The trace cannot tell whether other programs compete for the CPU. If the speed changes with load, "
                f"try fewer threads: {THREAD_SETTINGS[graph.trace.framework]}."
            )
        events = culprits[0].events
        place = context.places.at(int(events[0])) if len(events) else None
        if not len(events):
            # No event covers the time, so point at the launches that end its longest stretches.
            longest = idle.start[2 * (idle.end - idle.start) > (idle.end - idle.start).max()]
            following = np.searchsorted(graph.trace.start[host.launches], longest)
            events = distinct(host.launches[following[following < len(host.launches)]])
        finding = self.finding(graph, events, Advice(cause, fix, evidence), place)
        finding.op = culprits[0].name if culprits[0].name.startswith("aten::") else None
        finding.blocked_ms = host.idle_elsewhere.total / NS_PER_MS
        yield Diagnosis(finding, events)
