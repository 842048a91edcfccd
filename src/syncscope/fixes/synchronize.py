"""A synchronize that guards nothing."""

import ast
import re

from syncscope.fixes.change import Change
from syncscope.fixes.program import devices, statements
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import scopes, syntax
from syncscope.source.python import file_of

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
_OTHER_WORK = r"Stream\b|elapsed_time|cupy|dlpack|async_op"
_MAY_BE_IN_FLIGHT = rf"non_blocking|\.(to|copy_)\(.*True|{_OTHER_WORK}"


def _write(request: Request) -> Change:
    statement = request.statement
    removal = statements.removal(statement, "torch.cuda.synchronize", "torch.accelerator.synchronize")
    change = Change("Remove a synchronize", [removal])
    place = syntax.scope_of(statement)
    # A helper that waits is likely to be called around a timer.
    if re.search(_CLOCKS, ast.unparse(place)) or (not syntax.loops_around(statement) and any(request.sources(_CLOCKS))):
        change.doubt("Timers around it stop covering the GPU's work.")
    # The recorded steps had nothing in flight here, but a later step may.
    calls = [call for file in request.sources(_MAY_BE_IN_FLIGHT) for call in file.calls if _may_need_it(request, call)]
    if calls:
        call = min(calls, key=lambda each: syntax.scope_of(each) is not place)
        change.doubt(
            f"What line {call.lineno} of {file_of(call).path.name} starts may now be read before it is done.",
            display_only=syntax.scope_of(call) is place,
        )
    return change


def _may_need_it(request: Request, call: ast.Call) -> bool:
    by_position = syntax.method(call) in ("to", "copy_") and True in map(syntax.literal, call.args[1:])
    if by_position or syntax.literal(syntax.keyword(call, "non_blocking") or ast.Constant(False)) is not False:
        seen = request.transfers_in(call)
        return not seen or any(each.loader is None for each in seen) or devices.is_host(devices.target_of(call))
    named = f"{scopes.name_of(call)} {syntax.method(call)} {[each.arg for each in call.keywords]}"
    return bool(re.search(_OTHER_WORK, named))


WRITER = Writer(_write, [REMOVE_SYNCHRONIZE])
