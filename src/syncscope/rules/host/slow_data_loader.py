from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.loader_workers import (
    Supply,
    is_in_memory,
    restarts_often,
    with_workers,
    without_workers,
    workers_now,
)
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, SlowedSteps, TraceRule
from syncscope.findings.units import counted, ms
from syncscope.fixes.loading import lasting_workers, workers
from syncscope.fixes.manual import host, loading
from syncscope.fixes.recipe import Fix
from syncscope.graph.arrays import NONE
from syncscope.graph.attribution.code_locations import place_of_stack
from syncscope.graph.loop.loader import find_fetches, is_late_batch
from syncscope.graph.spans import Spans
from syncscope.replay.baseline import Baseline
from syncscope.replay.costs import Estimate, Factors, Remedy
from syncscope.trace import NS_PER_MS, Ints, Role

_LEAST_SHARE, _MAY_COME_TO_MATTER = 0.08, 0.03
# Taking a batch over from a worker costs the loop about this much.
_HAND_OVER_NS = 1_000_000
_OF_INDEXING, _OF_RECEIVING = Factors(0.1, 0.3, 0.02), Factors(0.3, 0.9, 0.05)


class SlowDataLoader(TraceRule):
    """With `num_workers=0` the training process prepares every sample itself. The GPU waits for that as soon as its
    queued work is done.

    If the loop waits for the workers, no other fix shortens the step: a faster loop only waits longer. Workers finish
    their batches together, so with 8 workers every 8th step may do all the waiting.

    Workers gain nothing where the samples are rows of tensors in memory. Sending such a batch between processes costs
    more than making it.
    """

    name = "slow-data-loader"
    title = "The GPU waits for the data loader"
    category = "input-pipeline"
    recipes = (
        workers.ADD_WORKERS,
        workers.MORE_WORKERS,
        loading.BATCHES_ON_GPU,
        loading.RECEIVE_IN_THREAD,
        loading.ONE_ITERATOR,
    )
    bound = "input"
    problem = "The GPU waits for data"
    action = "load batches in advance"
    is_ceiling = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace = context.graph, context.graph.trace
        loads = graph.in_foreground(trace.with_role(Role.DATA_LOAD))
        loads = loads[graph.nesting.nearest_to(graph.nesting.parent[loads], trace.role == Role.DATA_LOAD) < 0]
        if not len(context.steady(loads)):
            return
        idle = context.idle.caused_by("input")
        evidence = {"loader_ms": context.per_step_ms(graph.loading), "gpu_idle_ms": context.per_step_ms(idle)}
        cause = (
            f"With the profiler on, getting a batch takes {ms(evidence['loader_ms'])} {context.each_step}, and the GPU "
            f"is idle for {ms(evidence['gpu_idle_ms'])} of that."
        )
        found = Diagnosis(
            rule=self,
            advice=Advice(cause, workers.MORE_WORKERS(), evidence),
            events=loads,
            place=context.places.at(int(loads[(trace.end[loads] - trace.start[loads]).argmax()])),
            lost_ns=idle.total,
            remedy=Remedy(host=graph.loading),
        )
        idles = context.share(idle) >= _LEAST_SHARE
        if context.baseline and context.baseline.loader_ns:
            yield _on_late_workers(context, context.baseline, found)
        elif trace.framework in host.PREFETCH:
            yield from [_advised(found, "", host.PREFETCH[trace.framework]())] * idles
        elif any("SingleProcess" in trace.name_of(load) for load in _longest(context)):
            if idles or context.share(graph.loading) >= _MAY_COME_TO_MATTER:
                yield from _on_no_workers(context, found if idles else _for_later(found), loads)
        elif idles:
            yield _on_other_waits(context, found)


def _longest(context: Context) -> Ints:
    """A trainer's own label may lie around the loader's."""
    trace = context.graph.trace
    loads = context.steady(trace.with_role(Role.DATA_LOAD))
    return loads[np.argsort(trace.start[loads] - trace.end[loads])[:2]]


def _advised(found: Diagnosis, more: str, fix: Fix, action: str | None = None, **evidence: float) -> Diagnosis:
    old = found.advice
    cause = f"{old.cause} {more}".strip()
    return replace(
        found, advice=replace(old, cause=cause, fix=fix, action=action, evidence={**old.evidence, **evidence})
    )


def _for_later(found: Diagnosis) -> Diagnosis:
    advice = replace(found.advice, title="The data loader becomes the bottleneck after other fixes")
    return replace(found, advice=advice, only=Shown.IF_IT_PAYS)


def _on_no_workers(context: Context, found: Diagnosis, loads: Ints) -> Iterator[Diagnosis]:
    graph = context.graph
    if is_in_memory(context, loads):
        more = "The loader takes the samples out of tensors in memory one by one, and stacks them."
        found = replace(found, remedy=Remedy(estimate=Estimate.of([(graph.loading, _OF_INDEXING)])))
        yield _advised(found, more, loading.BATCHES_ON_GPU(), "index whole batches on the GPU")
        return
    saved = Spans.union(graph.loading.start, graph.loading.end - _HAND_OVER_NS)
    if 2 * saved.total < graph.loading.total:
        return
    rest = max(context.gpu_per_step_ms(graph.work.busy), context.host_ms(graph.steady - saved), 1e-3)
    supply = without_workers(context, context.host_ms(graph.loading) * NS_PER_MS, rest * NS_PER_MS)
    found = replace(found, remedy=Remedy(host=saved, loader_ns=supply.fastest_ns))
    if restarts_often(context):
        more = "The program starts the loader anew every few batches, so it could not use workers."
        yield _advised(found, more, loading.ONE_ITERATOR(), "keep one iterator over the loader, and then add workers")
        return
    more = "The loader has no workers, so the training process prepares every sample itself."
    yield _supplied(context, found, supply, more, 0)


def _on_late_workers(context: Context, baseline: Baseline, found: Diagnosis) -> Diagnosis:
    supply, now = with_workers(context, baseline.loader_ns, baseline.fed_ns), workers_now(context)
    burst = context.graph.loader.burst if context.graph.loader else None
    cause = (
        f"The loader's {counted(now, 'worker') if now else 'workers'} {'needs' if now == 1 else 'need'} "
        f"{ms(baseline.loader_ns / NS_PER_MS)} for each step, and the step itself {ms(baseline.fed_ns / NS_PER_MS)}."
    )
    more = f"The workers finish together, so the loop waits for one batch in {burst}. " if burst else ""
    if context.graph.loader and context.graph.loader.is_guess:
        more += (
            "That is a guess from one long wait. Workers finish together, so such a wait usually comes back. To be "
            "sure, record twice as many steps as there are workers."
        )
        found = replace(
            found, advice=replace(found.advice, problem="One batch came late, so the loader is likely too slow")
        )
    elif baseline.loader_ns > baseline.fed_ns:
        more += "No other fix shortens the step until this one is made."
    else:
        found = _for_later(found)
    evidence = {**found.advice.evidence, "loader_step_ms": baseline.loader_ns / NS_PER_MS}
    found = replace(found, advice=replace(found.advice, cause=cause, evidence=evidence))
    late = tuple(filter(is_late_batch, context.whole_run.stalls if context.whole_run else ()))
    bounds, waits = (
        context.graph.steps.bounds,
        context.graph.loader.waits if context.graph.loader else Spans(NONE, NONE),
    )
    waiting = np.flatnonzero(waits.within(bounds[:-1], bounds[1:]) > _LEAST_SHARE * baseline.fed_ns)
    found = replace(found, slows=SlowedSteps("Waiting for a batch", waiting, late))
    for stall in late:
        if stall.location and not found.place.location:
            found = replace(found, place=place_of_stack(stall.stack[: stall.stack.index(stall.location) + 1]))
    # With no core to spare, the gain is that of cheaper samples.
    is_stuck = supply.most <= (now or 1)
    found = replace(found, remedy=Remedy(loader_ns=0 if is_stuck else supply.fastest_ns))
    if is_stuck:
        return _advised(found, more, loading.CHEAPER_SAMPLES(), "make the samples cheaper")
    return _supplied(context, found, supply, more, now)


def _supplied(context: Context, found: Diagnosis, supply: Supply, more: str, now: int | None) -> Diagnosis:
    needed, count = supply.needed(supply.step_ns), supply.affordable(supply.step_ns)
    if supply.counts_workers:
        count = max(count, (now or 0) + 1)
        parameters, evidence = {"workers": f"{count:.0f}"}, {"workers_needed": needed, "workers_now": now or 0}
    else:
        parameters, evidence = {"factor": f"{count:.1f}"}, {"workers_factor": needed}
    fix = (workers.ADD_WORKERS if supply.counts_workers else workers.MORE_WORKERS)(**parameters)
    words, recording = supply.words(supply.step_ns), context.graph.trace.recording
    if needed > count and recording:
        wanted = counted(needed, "worker") if supply.counts_workers else f"{needed:.1f} times as many workers"
        cores, busy = counted(recording.usable_cores or 0, "core"), round(recording.other_busy_cores or 0)
        taken = f", of which other processes keep {busy} busy" if busy and not now else ""
        more += f" It would take {wanted} to keep up, and the process has {cores}{taken}."
        fix = loading.USE_ALL_CORES(workers_words=words, **parameters)
    return replace(_advised(found, more.strip(), fix, f"give the DataLoader {words}", **evidence), supply=supply)


def _on_other_waits(context: Context, found: Diagnosis) -> Diagnosis:
    """Workers whose pace does not show."""
    graph = context.graph
    fetches = find_fetches(graph.trace, graph.nesting, graph.threads, graph.steps)
    steady = graph.steady.holds(graph.trace.start[fetches.events])
    total = (graph.loading & graph.steady).total
    if 2 * fetches.waited[steady & fetches.restarts].sum() > total:
        more = "Most of that is the wait for an epoch's first batch, while the workers start."
        return _advised(found, more, lasting_workers.KEEP_WORKERS(), "keep the workers between epochs")
    receives = graph.loading.holds(graph.trace.start[graph.nesting.operators]).any()
    if steady.any() and receives and 2 * fetches.waited[steady].sum() < total:
        more = "The batches are ready, and the time goes to receiving them from the workers."
        found = replace(found, remedy=Remedy(estimate=Estimate.of([(graph.loading, _OF_RECEIVING)])))
        return _advised(found, more, loading.RECEIVE_IN_THREAD(), "pass pin_memory=True")
    more = "The trace has too few waits to show the loader's speed. Record twice as many steps as it has workers."
    return _advised(found, more, workers.MORE_WORKERS())
