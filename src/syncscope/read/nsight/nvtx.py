"""What NVTX ranges stand for: operators, the program's own scopes, and steps."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from syncscope.read.building.builder import TraceBuilder
from syncscope.read.pytorch import torch_names
from syncscope.trace import Ints, Kind, Role

XLA_RANGE = re.compile(r"(?:TSL:)?Xla(?:Module|Thunk)|TSL:")

# emit_nvtx writes "aten::mm, seq = 5, op_id = 71, sizes = [[8, 8], [8, 8]]", for record_function labels too.
_ARGUMENTS = re.compile(r", (?:(?:stashed )?seq ?= ?(-?\d{1,18})|(?=(?:op_id|sizes) = ))(?:(?:, )?op_id = (\d{1,18}))?")
_OPERATOR = re.compile(r"[a-z_]\w*::[a-z_][\w.]*$|triton_\w+$|Torch-Compiled Region|CompiledFunction")
_STEP = re.compile(
    r"(?i)\W*(?:(?:train(?:ing)?|eval|val|test|decode|global|profiler|main)[ _.-]?)?(?:step|iter(?:ation)?|batch)"
    r"(?:[ _#:=\[(-]*(\d{1,12})(?:/\d+)?)?\W*"
)
_LEAST_SHARE = 0.6  # Of the launches from the first step to the last. A range named "step" can be the optimizer's.


class Range(NamedTuple):
    name: str
    is_operator: bool = False
    sequence: int = -1
    serial: int = 0


def parse(text: str) -> Range:
    found = _ARGUMENTS.search(text)
    if found is None:
        return Range(text, text.startswith("aten::"))
    name, sequence = text[: found.start()], int(found[1] or -1)
    return Range(name, sequence >= 0 or _is_operator(name), sequence, int(found[2] or 0))


@lru_cache(maxsize=4096)
def _is_operator(name: str) -> bool:
    if _OPERATOR.match(name) or torch_names.is_autograd_node(name):
        return True
    return "::" not in name and not torch_names.looks_like_label(name)


def mark_steps(builder: TraceBuilder) -> None:
    """Of the ranges that are named like steps and hold most launches, those that hold the most."""
    table = builder.table
    if (builder.role == Role.STEP).any():
        return
    families = defaultdict(list)
    for index, label in enumerate(table.labels):
        if label.category == "user_annotation" and _STEP.fullmatch(label.name):
            families[re.sub(r"\d+", "", label.name), label.track].append(index)
    launches = np.sort(table.start[np.isin(builder.role, (Role.LAUNCH, Role.GRAPH_LAUNCH))])
    best: tuple[int, Ints] = 0, np.zeros(0, np.intp)
    for _, labels in sorted(families.items(), key=str)[:100]:
        steps = builder.outermost(np.flatnonzero(np.isin(table.label, labels) & (builder.kind == Kind.ANNOTATION)))
        first, last = np.searchsorted(launches, table.start[steps]), np.searchsorted(launches, builder.end(steps))
        held = int((last - first).sum())
        around = last[-1] - first[0] if len(steps) > 1 else len(launches)
        if held > best[0] and held >= _LEAST_SHARE * around:
            best = held, steps
    builder.role[best[1]] = Role.STEP
    for index in set(table.label[best[1]].tolist()):
        if (found := _STEP.fullmatch(builder.names[index])) and found[1]:  # Ranks agree on a step by the N of "#N".
            builder.names[index] = f"{builder.names[index][: found.start(1)].rstrip(' _#:=[(-')}#{found[1]}"
