"""Splits the idle time that the host causes into issuing many launches and doing other work."""

import numpy as np
from msgspec import Struct

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.shape_stalls import find_stalls
from syncscope.graph.arrays import NONE, distinct
from syncscope.graph.loop.phases import has_phases
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import named
from syncscope.trace import Ints

# Launches closer together than this have only framework code between them.
_BACK_TO_BACK_NS = 400_000
_FRAMEWORK_PAUSE_NS = 2_500_000
_MANY_LAUNCHES = 10
_NOTABLE_SHARE = 0.15


class HostTime(Struct, frozen=True):
    launches: Ints
    issuing: Spans
    stalling: Spans  # On new shapes or in one slow launch, which have rules of their own
    idle_issuing: Spans
    idle_elsewhere: Spans
    launch_bound: bool
    work_bound: bool


def data_parallel_calls(context: Context) -> Ints:
    """Those with replicas. With one device, DataParallel only calls the module."""
    trace = context.graph.trace
    if not named(trace, ("Broadcast", "BroadcastBackward", "Gather").__contains__).any():
        return NONE
    return np.flatnonzero(named(trace, lambda name: name == "DataParallel.forward") & trace.on_host)


def split_host_time(context: Context) -> HostTime:
    graph, trace = context.graph, context.graph.trace
    launches = graph.in_foreground(distinct(graph.work.call[graph.work.linked]))
    start, end = trace.start[launches], trace.end[launches]
    gap = start[1:] - end[:-1]
    close = gap < _BACK_TO_BACK_NS
    if has_phases(graph):
        # Autograd, an optimizer and a compiled model's wrapper pause for longer, and run none of the user's code.
        compiled = graph.spans(np.flatnonzero(named(trace, lambda name: name.startswith("Torch-Compiled Region"))))
        in_torch = context.phases.spans["backward"] | context.phases.spans["optimizer"] | compiled
        close |= (gap < _FRAMEWORK_PAUSE_NS) & (2 * in_torch.within(end[:-1], start[1:]) > gap)
    issuing = Spans.union(start[:-1][close], end[1:][close]) - graph.loading
    idle = (context.idle.caused_by("host-work") | context.idle.caused_by("launch-latency")) - graph.one_off
    # DataParallel's rule explains the time in which its replicas take turns.
    idle -= graph.spans(context.once(data_parallel_calls)) - issuing
    stalling = graph.spans(np.concatenate([NONE, *(stalls.events for stalls in context.once(find_stalls))]))
    stalling |= graph.spans(graph.slow_launches)
    idle, issuing = idle - stalling, issuing - stalling
    many = len(context.steady(launches)) >= _MANY_LAUNCHES * min(len(graph.steps.steady), 20)
    if not many:
        issuing = graph.spans(launches[:0])
    in_issuing, elsewhere = idle & issuing, idle - issuing
    shares = np.array([context.share(in_issuing), context.share(elsewhere)])
    notable = (shares >= min(_NOTABLE_SHARE, shares.max())) & (shares > 0.02)
    return HostTime(launches, issuing, stalling, in_issuing, elsewhere, bool(notable[0]), bool(notable[1]))
