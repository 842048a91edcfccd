"""Code that is right on each device that the program can choose, and not only on the one that was recorded.

On Apple's GPUs, a copy with non_blocking=True can corrupt its data, and there is no float64.
"""

import ast
import re

from syncscope.fixes.writing import Request
from syncscope.source import editing, scopes, syntax, values
from syncscope.source.edits import Edit

ON_CUDA = "torch.cuda.is_available()"

# The program names another device, asks torch or a library for one, or takes it from its settings.
_OTHER_DEVICE = re.compile(
    r"""(?m)^[^#\n]*(\bmps\b|[aA]ccelerator|lightning|Fabric|["']-*device["']|\bdevice *: *str"""
    r"|\b(args|opts?|c(on)?fi?g|FLAGS|hparams)\.device\b)"
)


def may_leave_cuda(request: Request) -> bool:
    """Whether it could run on a device that is neither CUDA's nor the CPU. This changes an edit's form only."""
    return any(_OTHER_DEVICE.search(text) for _, text in request.texts())


def is_always_cuda(device: ast.expr | None) -> bool:
    """None is the device of `.cuda()`."""
    if device is None:
        return True
    source = values.value_of(device)
    if isinstance(source, ast.Call) and scopes.name_of(source) == "torch.device" and source.args:
        return is_always_cuda(source.args[0])
    start = source.values[0] if isinstance(source, ast.JoinedStr) and source.values else source
    return str(syntax.literal(start)).startswith("cuda")


def non_blocking(request: Request, node: ast.AST, device: ast.expr | None) -> tuple[str, list[Edit]]:
    """The value for non_blocking=, and the import that it needs at the node."""
    if is_always_cuda(device) or not may_leave_cuda(request):
        return "True", []
    return ON_CUDA, editing.importing(node, "torch")


def target_of(call: ast.Call) -> ast.expr | None:
    """The first argument of `.to()`; None for `.cuda()`."""
    return syntax.keyword(call, "device") or next(iter(call.args), None) if syntax.method(call) == "to" else None


def is_upload(request: Request, call: ast.Call) -> bool:
    """Without facts, the line is known to upload, and this tells which of its calls does."""
    if syntax.method(call) not in ("to", "cuda") or scopes.name_of(call):
        return False
    if seen := request.transfers_in(call):
        moves = {(value.device, each.target) for each in seen for value in each.values}
        is_sent = any(source == "cpu" and target for source, target in moves) and ("cuda", "cpu") not in moves
        return is_sent and not is_host(target_of(call))
    device = target_of(call)
    names_device = device is not None and re.search("(?i)dev|cuda|gpu|rank", ast.unparse(device))
    return syntax.method(call) == "cuda" or bool(names_device and not is_host(device))


def is_host(device: ast.expr | None) -> bool:
    source = values.value_of(device) if device else None
    if isinstance(source, ast.Call) and scopes.name_of(source) == "torch.device" and source.args:
        return is_host(source.args[0])
    return syntax.literal(source) == "cpu"
