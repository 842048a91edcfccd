"""What else may rely on a wait that an edit removes. Any sync can be all that keeps other work in order."""

import ast
import re

from syncscope.fixes.change import Change
from syncscope.fixes.program import devices
from syncscope.fixes.writing import Request
from syncscope.source import scopes, syntax
from syncscope.source.python import file_of

_UNORDERED = "On a side stream, another stream can now use the tensor before it is ready."
_OTHER_WORK = r"Stream\b|elapsed_time|cupy|dlpack|async_op"
_MAY_BE_IN_FLIGHT = rf"non_blocking|\.(to|copy_)\(.*True|{_OTHER_WORK}"


def check(change: Change, request: Request, wait: ast.AST) -> None:
    """Names the harm. The recorded steps may have had nothing in flight, and a later step still can."""
    headers = [item for each in syntax.ancestors(wait) if isinstance(each, ast.With) for item in each.items]
    is_on_side = any(not each.default_stream for each in request.transfers_in(wait))
    if is_on_side or any("stream" in ast.unparse(each).lower() for each in headers):
        change.doubt(_UNORDERED, display_only=True)
        return
    statement, place = syntax.statement_of(wait), syntax.scope_of(wait)
    calls = [call for file in request.sources(_MAY_BE_IN_FLIGHT) for call in file.calls]
    calls = [call for call in calls if not syntax.is_inside(call, statement) and _starts_work(request, call)]
    if not _is_synchronize(wait):
        calls = [call for call in calls if not any(map(_is_synchronize, ast.walk(syntax.scope_of(call))))]
    if calls:
        call = min(calls, key=lambda each: syntax.scope_of(each) is not place)
        change.doubt(
            f"What line {call.lineno} of {file_of(call).path.name} starts may now be used before it is done.",
            display_only=syntax.scope_of(call) is place,
        )


def pins_memory(request: Request) -> bool:
    """Whether the program does, other than through a loader."""
    return any(
        syntax.method(call) in ("pin_memory", "cudaHostRegister")
        or (syntax.keyword(call, "pin_memory") and re.fullmatch(r"torch\.\w+", scopes.name_of(call)))
        for file in request.sources("pin_memory|cudaHostRegister")
        for call in file.calls
        if syntax.method(syntax.called_on(call) or call) not in ("to", "cuda")  # That one is dropped at once.
    )


def _is_synchronize(node: ast.AST) -> bool:
    return syntax.method(node.value if isinstance(node, ast.Expr) else node) in ("synchronize", "wait_stream")


def _starts_work(request: Request, call: ast.Call) -> bool:
    """That the host, or another stream, must wait for. An upload from a loader's batch needs no wait."""
    by_position = syntax.method(call) in ("to", "copy_") and any(syntax.literal(each) is True for each in call.args[1:])
    if by_position or syntax.literal(syntax.keyword(call, "non_blocking") or ast.Constant(False)) is not False:
        if syntax.method(call) in ("to", "cuda", "copy_"):
            return not devices.is_upload(request, call) or pins_memory(request)
        return False
    named = f"{scopes.name_of(call)} {syntax.method(call)} {[each.arg for each in call.keywords]}"
    return bool(re.search(_OTHER_WORK, named))
