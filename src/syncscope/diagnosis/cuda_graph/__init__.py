"""What a CUDA graph could hold of a step, what it holds already, and what stands in its way."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.cuda_graph.differences import Limit, find_difference
from syncscope.diagnosis.cuda_graph.extent import Extent, find_extent
from syncscope.diagnosis.cuda_graph.ways_out import Blocker, find_blockers
from syncscope.findings.cuda_graph import Method, Move, Scope
from syncscope.findings.parallel import NAMES
from syncscope.graph.arrays import NONE, distinct
from syncscope.graph.structure.nesting import named
from syncscope.trace import Ints, Kind, Role

_CHOOSES_TOKEN = ("aten::multinomial", "aten::argmax")
_TRAINERS = {"Lightning": "/loops/fit_loop.py", "Trainer": "transformers/trainer.py", "Keras": "keras/"}
_WHOLE_MODEL_ON_EACH_RANK = ("ddp", "data", "zero")
_GROWING_CACHE = Limit("model", "growing-cache", "The cache grows with each token, so it must get a fixed size first.")


class Capture(Struct, frozen=True):
    extent: Extent
    blockers: list[Blocker]
    limit: Limit | None  # The strictest
    steps_compared: int
    graph_launches: Ints
    compiled_regions: int
    trainer: str | None
    accumulates: bool
    decodes: bool

    @property
    def scope(self) -> Scope | None:
        """None where no two steps can be compared, and nothing else rules a graph out."""
        if self.limit and self.limit.scope == "none":
            return "none"
        return None if self.steps_compared < 2 else self.limit.scope if self.limit else "step"

    @property
    def methods(self) -> tuple[Method, ...]:
        """Those that fit, the one to advise first."""
        if self.scope == "none" or self.trainer == "Keras" or len(self.graph_launches):
            return ()
        if self.scope == "step":
            # The other two overwrite gradients that accumulate, unless the loop changes.
            return ("whole-step",) if self.accumulates else ("whole-step", "model-calls", "compile")
        if self.trainer:
            # It clears accumulated gradients in a way that a compiled graph cannot follow.
            return () if self.accumulates else ("compile",)
        return ("compile",)

    @property
    def method(self) -> Method | None:
        return next(iter(self.methods), None)

    def in_the_way(self, method: Method) -> list[Blocker]:
        """A static cache brings its own way around the syncs of a decode loop."""
        if self.decodes:
            return []
        return [each for each in self.blockers if each.in_model or method == "whole-step"]


def syncs_of(blockers: list[Blocker], move: Move | None = None) -> Ints:
    return np.concatenate([NONE, *(each.syncs for each in blockers if move in (None, each.way.move))])


def plan_capture(context: Context) -> Capture:
    graph, trace = context.graph, context.graph.trace
    extent = find_extent(context)
    blockers = find_blockers(context, extent)
    regions = np.flatnonzero(named(trace, lambda name: name.startswith("Torch-Compiled Region")) & trace.on_host)
    trainer = next((name for name, path in _TRAINERS.items() if uses_library(context, path)), None)
    decodes = _decodes(context)
    limits = [*_of_the_job(context, extent), *_of_the_steps(context, extent, blockers, decodes)]
    if trainer:
        limits.append(Limit("model", "trainer", f"{trainer} runs the loop, and has no way to capture a whole step."))
    return Capture(
        extent=extent,
        blockers=blockers,
        limit=min(limits, key=lambda each: each.scope != "none", default=None),
        steps_compared=len(graph.steps.steady),
        graph_launches=context.steady(trace.with_role(Role.GRAPH_LAUNCH)),
        compiled_regions=len(distinct(trace.name[context.steady(regions)])),
        trainer=trainer,
        accumulates=_accumulates(context),
        decodes=decodes,
    )


def _of_the_job(context: Context, extent: Extent) -> Iterator[Limit]:
    graph, work = context.graph, context.graph.work
    rows = np.flatnonzero(graph.steady.holds(work.launched) & (graph.trace.kind[work.event] == Kind.KERNEL))
    if len(devices := distinct(work.device[rows])) > 1:
        yield Limit("none", "devices", f"The step runs on {len(devices)} GPUs, and PyTorch captures a graph on one.")
    for split in context.splits:
        if split.strategy in _WHOLE_MODEL_ON_EACH_RANK:
            evidence = f"The job uses {NAMES[split.strategy]}, whose communication cannot be part of the graph."
            yield Limit("model", "ranks", evidence)
        elif split.strategy == "unknown":
            is_inside = extent.model.holds(context.collectives.issued).any()
            evidence = f"The ranks exchange data {'in' if is_inside else 'between'} the model's passes."
            yield Limit("none" if is_inside else "model", "ranks", evidence)
        else:
            evidence = f"The job uses {NAMES[split.strategy]}, which interrupts the model's passes to exchange data."
            yield Limit("none", "ranks", evidence)


def _of_the_steps(context: Context, extent: Extent, blockers: list[Blocker], decodes: bool) -> Iterator[Limit]:
    stuck = [limit for each in blockers if (limit := each.limit)]
    yield from (each for each in stuck if each.obstacle == "data-dependent-shapes")
    if decodes:
        yield _GROWING_CACHE
    elif difference := find_difference(context, extent):
        yield difference
    yield from stuck


def _decodes(context: Context) -> bool:
    graph, trace = context.graph, context.graph.trace
    in_steady = {trace.names[name] for name in distinct(trace.name[context.steady(graph.nesting.operators)])}
    has_cache = "aten::cat" in in_steady and "aten::embedding" in in_steady
    return has_cache and not in_steady.isdisjoint(_CHOOSES_TOKEN) and not len(trace.with_role(Role.BACKWARD))


def _accumulates(context: Context) -> bool:
    phases = context.phases
    updates = np.searchsorted(np.sort(context.graph.trace.end[phases.optimizer_steps]), phases.backward_passes.start)
    return len(phases.optimizer_steps) > 0 and bool((np.diff(updates) == 0).any())


def uses_library(context: Context, path: str) -> bool:
    """Whether any stack in the trace passes through a file with this in its path."""
    trace = context.graph.trace
    recorded = (frame for site in trace.recording.sites for frame in site.stack) if trace.recording else ()
    return any(path in frame.file.replace("\\", "/") for frame in (*trace.frames.values(), *recorded))
