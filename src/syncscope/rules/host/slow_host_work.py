from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.cpu_load import THREAD_SETTINGS, has_load_evidence
from syncscope.diagnosis.host_time import split_host_time
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule, Trial
from syncscope.findings.units import ms
from syncscope.fixes.manual import host
from syncscope.fixes.recipe import Fix
from syncscope.graph.arrays import distinct
from syncscope.graph.attribution.code_locations import Place
from syncscope.graph.attribution.host_activity import find_culprits, stack_hint
from syncscope.graph.attribution.libraries import is_wrapper, library_of
from syncscope.graph.loop.phases import has_phases
from syncscope.graph.spans import Spans
from syncscope.replay.costs import Edit
from syncscope.trace import NS_PER_MS


class SlowHostWork(TraceRule):
    """The GPU is idle because the host is busy with something else: preprocessing, CPU operators, callbacks, logging.
    No sync causes this.

    Move the work to the GPU or to another process, do it less often, or make it cheaper. The finding gives the speedup
    from halving the work. `syncscope what-if --host` predicts any other factor.
    """

    name = "slow-host-work"
    title = "The GPU waits for work on the host"
    category = "host-work"
    recipes = (host.CUT_HOST_WORK,)
    shown = Shown.IF_HOST_LIMITS
    bound = "host"
    action = "reduce the host's work"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, time = context.graph, context.once(split_host_time)
        idle = time.idle_elsewhere & graph.steady
        if not time.work_bound or not len(idle):
            return
        culprits = find_culprits(graph, idle)
        listed = ", ".join(f"{each.name} ({ms(each.ns / len(graph.steps.steady) / NS_PER_MS)})" for each in culprits)
        evidence = {"gpu_idle_ms": context.per_step_ms(idle)}
        phase = _main_phase(context, idle)
        cause = (
            f"With the profiler on, the GPU is idle for {ms(evidence['gpu_idle_ms'])} {context.each_step} while the "
            f"host runs {listed}.{f' Most of that is in the {phase} phase.' if phase else ''}"
            f"{stack_hint(graph, culprits)}"
        )
        events = culprits[0].events
        place = context.places.at(int(events[0])) if len(events) else Place()
        if not len(events):
            # No event covers the time, so point at the launches that end its longest stretches.
            longest = idle.start[2 * (idle.end - idle.start) > (idle.end - idle.start).max()]
            following = np.searchsorted(graph.trace.start[time.launches], longest)
            events = distinct(time.launches[following[following < len(time.launches)]])
        halved = Edit(host=[(graph.steady - time.issuing - time.stalling - graph.blocked - graph.loading, 0.5)])
        yield Diagnosis(
            rule=self,
            advice=Advice(cause, _fix(context, place, phase), evidence),
            events=events,
            place=place,
            lost_ns=time.idle_elsewhere.total,
            op=culprits[0].name if culprits[0].name.startswith("aten::") else None,
            trial=Trial(halved, "speedup_if_halved", " Halving it would give {gain:.2f}x{once}."),
        )


def _main_phase(context: Context, idle: Spans) -> str | None:
    phases = context.phases.spans.items() if has_phases(context.graph) else ()
    return next((name for name, spans in phases if name != "other" and 2 * (spans & idle).total > idle.total), None)


def _fix(context: Context, place: Place, phase: str | None) -> Fix:
    trace, frame = context.graph.trace, place.library_frame
    if phase == "metrics":
        how = "Update and log the metrics less often, such as every 50 steps, or compute them once an epoch."
    elif frame and not place.ops and not is_wrapper(frame.file, frame.function, trace.profiler.keeps_folders):
        how = f"That is {library_of(frame.file)}'s own code. Give each call more work, such as a larger batch."
    elif context.has_loader and not place.backward_of:
        how = (
            "If it prepares the batch, move it into the dataset, where workers run it. Otherwise do it on the GPU, or "
            "less often."
        )
    else:
        how = "Move that work onto the GPU or into another process, or do it less often."
    if not has_load_evidence(trace):
        how += (
            " The trace cannot tell whether other programs compete for the CPU. If the speed changes with load, try "
            f"fewer threads: {THREAD_SETTINGS[trace.framework]}."
        )
    return host.CUT_HOST_WORK(how=how)
