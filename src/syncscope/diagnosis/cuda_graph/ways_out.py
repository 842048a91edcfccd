"""How each sync of a step gets out of a CUDA graph, which cannot hold one."""

import re

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.cuda_graph.differences import Limit
from syncscope.diagnosis.cuda_graph.extent import Extent
from syncscope.diagnosis.rule import Diagnosis
from syncscope.findings.cuda_graph import Move, Obstacle
from syncscope.graph.arrays import pick
from syncscope.trace import Ints, Role

# The other operators of `data-dependent-shape` can be told their size, which then stays the same.
_SELECTS = re.compile(r"aten::_?(index$|nonzero|where|argwhere|masked_select|unique)")
_ONLY_LOGS = ("sum-on-gpu", "collect-on-gpu", "log-rarely", "print-later", "keep-it-rare")
_PURPOSE_UNKNOWN = ("defer-read", "download-later", "download-to-pinned", "unknown-direction")
_DECIDES = ("choose-on-gpu", "exit-rarely")
_READS_IN_PYTHON = ("aten::is_nonzero", "aten::item")
_MOST_CUTS = 2  # In a step
_ORDER: tuple[Move, ...] = ("stays", "replace", "before", "after")
_EVIDENCE: dict[Obstacle, str] = {
    "data-dependent-shapes": "Shapes {where} depend on the data: {op} selects by GPU values.",
    "host-decides": "The host reads a GPU value {where}, and may decide from it what runs next.",
    "fixed-sync": "{op} waits for the GPU {where}, inside a library.",
}


class Way(Struct, frozen=True):
    move: Move
    how: str
    obstacle: Obstacle | None = None


_UPLOAD_FIRST = Way("before", "Upload before the graph runs, and pass the tensor in.")
_READ_LATER = Way("after", "Read the value after the graph has run.")
_CHECK_LATER = Way("after", "Check after the graph has run, before the optimizer's step.")
_WAIT_LATER = Way("after", "Wait after the graph has run, or not at all.")
_KEEP_OUTSIDE = Way("after", "Leave it outside the graph.")
OWN_FIX = Way("replace", "Remove it, as its finding says.")
_DECISION_IN_MODEL = Way("replace", "Remove it, as its finding says. A graph cannot branch.", "host-decides")
_SELECTION = Way("stays", "The size of its result depends on the data.", "data-dependent-shapes")
_DECISION = Way("stays", "Python decides from this value what runs next.", "host-decides")
_NEEDED = Way("stays", "The host needs this value to go on.", "host-decides")
_UNKNOWN_USE = Way("stays", "The trace does not show what the host does with this value.", "host-decides")
_IN_LIBRARY = Way("stays", "Only the library can remove it.", "fixed-sync")


class Blocker(Struct, frozen=True):
    diagnosis: Diagnosis
    syncs: Ints  # Those of the steady steps
    in_model: bool
    way: Way
    only_cuts: bool = False  # torch.compile ends a graph at this sync and begins another, and there are few such cuts.

    @property
    def limit(self) -> Limit | None:
        if self.way.obstacle is None:
            return None
        where = "in the model" if self.in_model else "in the step"
        evidence = _EVIDENCE[self.way.obstacle].format(op=self.diagnosis.op or "A call", where=where)
        if self.only_cuts:
            return Limit("model", self.way.obstacle, f"{evidence} The graph must be split there.")
        return Limit("none" if self.in_model and self.way.move == "stays" else "model", self.way.obstacle, evidence)


def find_blockers(context: Context, extent: Extent) -> list[Blocker]:
    graph, syncs = context.graph, context.graph.syncs
    in_a_step = syncs.counted & graph.threads.in_foreground(syncs.thread) & graph.steady.holds(syncs.start)
    uploads = pick(graph.trace.role.astype(np.int64), pick(graph.work.event, syncs.own_work)) == Role.TO_DEVICE
    shows_modules = any(each.place.module for each in context.on_syncs) or bool(graph.trace.with_role(Role.MODULE).size)
    # What selects from a batch decides the shapes of all that follows.
    feeding = extent.lead_in if context.has_loader else extent.lead_in & extent.step
    in_a_call = extent.model | extent.lead_in
    found = []
    for diagnosis in context.on_syncs:
        rows = diagnosis.syncs[in_a_step[diagnosis.syncs]]
        if not len(rows):
            continue
        start, is_upload = syncs.start[rows], bool(uploads[rows].all())
        if diagnosis.library == "torchmetrics":
            found.append(Blocker(diagnosis, rows, False, _KEEP_OUTSIDE))
            continue
        if diagnosis.place.module:
            in_model = bool(in_a_call.holds(start).any())
        else:
            in_model = bool(extent.model.holds(start).any()) and not _is_between_calls(diagnosis, shows_modules)
        in_model |= _selects(diagnosis) and bool(feeding.holds(start).any())
        if in_model or extent.step.holds(start).any():
            way = _from_inside(diagnosis, is_upload, in_model, bool(extent.calls.holds(start).any()))
        else:
            way = _UPLOAD_FIRST if is_upload else _KEEP_OUTSIDE
        found.append(Blocker(diagnosis, rows, in_model, way))
    stuck = [each for each in found if each.in_model and each.way.move == "stays"]
    is_few = sum(len(each.syncs) for each in stuck) <= _MOST_CUTS * len(graph.steps.steady)
    if is_few and all(each.diagnosis.op in _READS_IN_PYTHON for each in stuck):
        found = [replace(each, only_cuts=each.in_model and each.way.move == "stays") for each in found]
    return sorted(found, key=lambda each: (each.way != _SELECTION, _ORDER.index(each.way.move), each.syncs[0]))


def _is_between_calls(diagnosis: Diagnosis, shows_modules: bool) -> bool:
    """Of a sync with layers before and after it, and no module around it. A rollout reads its actions there."""
    place = diagnosis.place
    if place.backward_of or diagnosis.rule.name == "launch-blocking":
        return False
    reads_array = diagnosis.rule.name == "copy-to-host" and diagnosis.advice.fix.owner != "library"
    return reads_array or diagnosis.advice.fix.owner == "needed" or (shows_modules and bool(place.stack))


def _selects(diagnosis: Diagnosis) -> bool:
    return diagnosis.rule.name == "data-dependent-shape" and bool(_SELECTS.match(diagnosis.op or ""))


def _from_inside(diagnosis: Diagnosis, is_upload: bool, in_model: bool, has_layers_after: bool) -> Way:
    fix, rule = diagnosis.advice.fix, diagnosis.rule.name
    if _selects(diagnosis):
        return _SELECTION
    if not fix.is_reachable:
        return _NEEDED if fix.owner == "needed" else _IN_LIBRARY
    if is_upload:
        return OWN_FIX if in_model or rule == "host-constant" else _UPLOAD_FIRST
    if in_model:
        return _DECISION_IN_MODEL if fix.kind in (*_DECIDES, *_PURPOSE_UNKNOWN) else OWN_FIX
    if fix.kind in _DECIDES:
        return _DECISION
    if fix.kind in _PURPOSE_UNKNOWN:
        return _UNKNOWN_USE if has_layers_after else _READ_LATER
    if rule == "explicit-synchronize":
        return _WAIT_LATER
    return _CHECK_LATER if fix.kind == "check-rarely" else _READ_LATER if fix.kind in _ONLY_LOGS else OWN_FIX
