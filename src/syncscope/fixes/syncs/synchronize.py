"""A synchronize that guards nothing."""

import ast
import re

from syncscope.fixes.change import Change
from syncscope.fixes.program import statements, waits
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import syntax

REMOVE_SYNCHRONIZE = Recipe(
    kind="remove-synchronize",
    sentence=(
        "Remove it: work on one stream runs in order, and no copy is waiting to be read. Keep it in any step that "
        "downloads with non_blocking=True. If it is there for a timer, time with torch.cuda.Event(enable_timing=True), "
        "and read the events later."
    ),
    example=Example(
        setup="sums = []",
        before="y = x @ x\ntorch.cuda.synchronize()\nsums.append(y.sum())",
        after="y = x @ x\nsums.append(y.sum())",
        result="sums",
    ),
)


_CLOCKS = r"\b(time|perf_counter|monotonic|default_timer|process_time|now)(_ns)?\(\)"


def _write(request: Request) -> Change:
    statement = request.statement
    removal = statements.removal(statement, "torch.cuda.synchronize", "torch.accelerator.synchronize")
    change = Change("Remove a synchronize", [removal])
    place = syntax.scope_of(statement)
    # A helper that waits is likely to be called around a timer.
    if re.search(_CLOCKS, ast.unparse(place)) or (not syntax.loops_around(statement) and any(request.sources(_CLOCKS))):
        change.doubt("Timers around it stop covering the GPU's work.")
    waits.check(change, request, statement)
    return change


WRITER = Writer(_write, [REMOVE_SYNCHRONIZE])
