from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, SlowedSteps, TraceRule
from syncscope.diagnosis.shape_stalls import explains_slow_steps, find_stalls, slow_steps
from syncscope.findings.units import counted, ms
from syncscope.fixes.manual import host
from syncscope.graph.arrays import median
from syncscope.graph.attribution.code_locations import Place
from syncscope.graph.attribution.host_activity import find_culprits, stack_hint
from syncscope.graph.attribution.time_by_name import top_names
from syncscope.graph.spans import Spans
from syncscope.replay.idle import waiting_for_peers
from syncscope.trace import NS_PER_MS, Ints

_WORTH_A_HEADLINE = 0.1


class SlowStep(TraceRule):
    """Most steps are alike, and a few take far longer: a checkpoint, an evaluation, a data loader's restart, garbage
    collection. An average would describe neither kind. So the report's figures are for the typical step, and this
    finding names the extra work in the slow steps.

    A few recorded steps cannot tell how often that happens.
    """

    name = "slow-step"
    title = "Some steps stall"
    category = "stall"
    recipes = (host.SPACE_OUT,)

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, kinds = context.graph, context.graph.steps.kinds
        slow, extra = slow_steps(context)
        # The watch over the whole run knows more of a stall, such as how often it comes.
        if not len(slow) or (context.whole_run and any(stall.in_window for stall in context.whole_run.stalls)):
            return
        if any(explains_slow_steps(context, stalls) for stalls in context.once(find_stalls)):
            return  # That cause has a finding of its own.
        usual, worst = median(graph.periods[kinds[0].members]), int(slow[graph.periods[slow].argmax()])
        every = graph.steps.warm
        share = extra / int(graph.periods[every].sum())
        figures = (
            f"{counted(len(slow), 'step')} of {len(every)} took much longer, {'up to ' * (len(slow) > 1)}"
            f"{ms(graph.periods[worst] / NS_PER_MS)} against the usual {ms(usual / NS_PER_MS)}"
        )
        reason, phrase, events, place = _reason(context, worst, int(graph.periods[worst]) - usual)
        advice = Advice(
            f"{figures}, with the profiler on. In step {graph.first_step + worst}, {reason}",
            host.SPACE_OUT(),
            {"slow_step_ms": graph.periods[worst] / NS_PER_MS, "usual_step_ms": usual / NS_PER_MS, "time_share": share},
            caveat=f"{figures}: that stall is {share:.0%} of the recording." if share >= _WORTH_A_HEADLINE else "",
        )
        slows = SlowedSteps(phrase, slow)
        yield Diagnosis(rule=self, advice=advice, events=events, place=place, lost_ns=extra, slows=slows)


def _reason(context: Context, step: int, extra_ns: int) -> tuple[str, str, Ints, Place]:
    """As a sentence, as a phrase, and as events with their place."""
    graph, work = context.graph, context.graph.work
    idle = Spans.between(*graph.finished[step : step + 2].tolist()) - work.busy - graph.awaiting_requests
    rows = np.flatnonzero(graph.steps.at(work.launched) == step)
    launches = np.sort(work.call[rows][work.call[rows] >= 0])
    if 2 * idle.total < extra_ns:
        in_collectives = waiting_for_peers(graph, context.collectives).within(graph.finished[:-1], graph.finished[1:])
        longer_ns = int(in_collectives[step]) - median(in_collectives[graph.steps.kinds[0].members])
        if 2 * longer_ns > extra_ns:
            reason = (
                f"the GPU waits {ms(longer_ns / NS_PER_MS)} longer in collectives, for another rank or the network."
            )
            return reason, "A longer wait for other ranks", launches[:1], Place()
        [longest] = top_names(graph, work.event[rows], (work.end - work.start)[rows], 1)
        reason = f"the GPU has more to do, most of all {longest.name[:80]} ({ms(longest.ms)})."
        return reason, "More GPU work", launches[:1], Place()
    # The step's usual gaps are many and short.
    long = 20 * (idle.end - idle.start) > extra_ns
    idle = Spans(idle.start[long], idle.end[long]) if long.any() else idle
    culprits = find_culprits(graph, idle)
    listed = ", ".join(f"{each.name} ({ms(each.ns / NS_PER_MS)})" for each in culprits)
    reason = f"the GPU is idle while the host runs {listed}.{stack_hint(graph, culprits)}"
    phrase = f"The host runs {culprits[0].name}"
    if len(events := culprits[0].events):
        return reason, phrase, events, context.places.at(int(events[0]))
    return reason, phrase, launches[graph.trace.start[launches] >= idle.start[0]][:1], Place()
