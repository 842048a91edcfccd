"""On a side stream, the host's wait may be all that orders a copy before another stream's use of it."""

import ast

from syncscope.fixes.change import Change
from syncscope.fixes.writing import Request
from syncscope.source import syntax

_UNORDERED = "On a side stream, another stream can now read the tensor before its copy has run."


def check_order(change: Change, request: Request, copy: ast.AST) -> None:
    seen = request.transfers_in(copy)
    headers = [item for each in syntax.ancestors(copy) if isinstance(each, ast.With) for item in each.items]
    if any(not each.default_stream for each in seen) or any("stream" in ast.unparse(each).lower() for each in headers):
        change.doubt(_UNORDERED, display_only=True)
    elif not seen and any(request.sources(r"\.Stream\(")):
        change.doubt(_UNORDERED)
