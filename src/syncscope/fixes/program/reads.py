"""A number that a statement reads from the GPU, and the arithmetic around it."""

import ast
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from syncscope.fixes.program import devices
from syncscope.fixes.writing import Request
from syncscope.source import editing, scopes, syntax, values
from syncscope.source.edits import DeclinedError, Edit
from syncscope.source.python import text_of

Kind = Literal["int", "float"]

_FRACTIONAL = ("mean", "std", "var", "norm", "exp", "log", "float", "double")
_TESTS = ("eq", "ne", "gt", "lt", "ge", "le", "bool", "isnan")


class Read(Struct, frozen=True):
    call: ast.Call  # `loss.item()`
    tensor: ast.expr
    whole: ast.expr  # `loss.item() * len(batch)`
    kind: Kind  # Of the whole

    def left_on_gpu(self, request: Request, *, widened: bool, squeezed: bool = False) -> list[Edit]:
        """A sum in 16 bits soon stops growing, so a value that goes into arithmetic is `widened`."""
        is_widened = widened or self.whole is not self.call
        suffix = (".double()" if self.kind == "float" else ".long()") if is_widened else ".clone()"
        shapes = {value.shape for each in request.transfers_in(self.call) for value in each.values}
        squeeze = ".squeeze()" if squeezed and shapes != {()} else ""
        parts: list[str | ast.AST] = [*editing.operand(self.tensor), f".detach(){suffix}{squeeze}"]
        tests = [f"torch.is_tensor({text_of(self.tensor)})"] if self._may_be_number else []
        if suffix == ".double()" and devices.may_leave_cuda(request):
            tests.append(f"{self.tensor.id}.is_cuda" if isinstance(self.tensor, ast.Name) else devices.ON_CUDA)
        if not tests:
            return [editing.replace(self.call, *parts)]
        # Where the tensor cannot stay, the line does what it did.
        parts += [f" if {' and '.join(tests)} else {text_of(self.call)}"]
        parts = ["(", *parts, ")"] if isinstance(syntax.parent(self.call), ast.BinOp) else parts
        imports = editing.importing(self.call, "torch") if "torch." in " ".join(tests) else []
        return [*imports, editing.replace(self.call, *parts)]

    @property
    def _may_be_number(self) -> bool:
        """float() takes numbers too, and a later step may give it one."""
        if syntax.method(self.call):
            return False
        if _is_tensor(self.tensor):
            return False
        if any(isinstance(each, ast.Call | ast.NamedExpr) for each in ast.walk(self.tensor)):
            raise DeclinedError(f"`{text_of(self.tensor)}` may be a plain number in a later step")
        return True


def only_read(request: Request, statement: ast.stmt) -> Read:
    reads = [
        call
        for call in syntax.calls_in(statement)
        if syntax.method(call) == "item" or (scopes.name_of(call) == "float" and len(call.args) == 1)
    ]
    if len(reads) != 1:
        raise DeclinedError("the line does not read exactly one number with .item() or float()")
    call = reads[0]
    tensor = syntax.receiver(call) if syntax.method(call) else call.args[0]
    while syntax.method(tensor) in ("cpu", "detach") or (isinstance(tensor, ast.Attribute) and tensor.attr == "data"):
        tensor = tensor.value if isinstance(tensor, ast.Attribute) else syntax.receiver(tensor)
    if any(syntax.method(each) in ("cpu", "numpy", "tolist") for each in ast.walk(tensor)):
        raise DeclinedError("the line downloads a whole tensor first")
    if len({value.device for each in request.transfers_in(call) for value in each.values}) > 1:
        raise DeclinedError("the value is on the GPU in some steps, and on the host in others")
    return _with_factors(request, Read(call, tensor, call, _kind(request, call, tensor)))


def _with_factors(request: Request, read: Read) -> Read:
    while isinstance(above := syntax.parent(read.whole), ast.BinOp) and isinstance(above.op, ast.Mult | ast.Div):
        is_quotient = isinstance(above.op, ast.Div)
        factor = number_kind(request, above.right if above.left is read.whole else above.left)
        if factor is None or (is_quotient and above.right is read.whole):
            raise DeclinedError("the value goes into arithmetic whose result could differ on the GPU")
        read = replace(read, whole=above, kind="float" if is_quotient or factor == "float" else read.kind)
    return read


def number_kind(request: Request, node: ast.expr) -> Kind | None:
    """None unless it is one of Python's own numbers."""
    seen = {
        value.type
        for transfer in request.transfers_in(syntax.statement_of(node))
        if (value := transfer.names.get(ast.unparse(node)))
    }
    source = values.value_of(node)
    if isinstance(source, ast.BinOp) and source not in syntax.ancestors(node):
        kinds = {number_kind(request, each) for each in (source.left, source.right)}
        seen = seen or {"" if None in kinds else "float" if isinstance(source.op, ast.Div) else min(map(str, kinds))}
    elif isinstance(source, ast.Call):
        is_size = syntax.method(source) == "numel" or (syntax.method(source) == "size" and source.args)
        seen = seen or {"int" if is_size or scopes.name_of(source) == "len" else scopes.name_of(source)}
    elif isinstance(source, ast.Subscript) and getattr(source.value, "attr", "") == "shape":
        seen = seen or {type(syntax.literal(source.slice)).__name__}
    seen = seen or {type(syntax.literal(source)).__name__}
    return "int" if seen == {"int"} else "float" if seen <= {"int", "float"} else None


def _kind(request: Request, call: ast.Call, tensor: ast.expr) -> Kind:
    """A count must stay an int, or it would print as 5.0."""
    if not syntax.method(call):
        return "float"
    dtypes = {value.dtype or "" for each in request.transfers_in(call) for value in each.values}
    source = values.value_of(tensor)
    if dtypes:
        if all("float" in each for each in dtypes):
            return "float"
        if all("int" in each for each in dtypes):
            return "int"
        raise DeclinedError(f"the value was seen as {' and '.join(sorted(dtypes))}, and not as one kind of number")
    if _is_fractional(source) or _is_differentiated(tensor):
        return "float"
    if syntax.method(source) == "sum" and isinstance(source, ast.Call) and not source.keywords:
        summed = source.args[0] if scopes.name_of(source) and source.args else syntax.receiver(source)
        if isinstance(summed := values.value_of(summed), ast.Compare) or syntax.method(summed) in _TESTS:
            return "int"
    raise DeclinedError("this recording does not say whether the value is a whole number; record it with syncscope run")


def _is_fractional(node: ast.expr) -> bool:
    if syntax.method(node) == "sum" and not scopes.name_of(node):
        return _is_fractional(syntax.receiver(node))
    return syntax.method(node) in _FRACTIONAL or (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div))


def _is_tensor(node: ast.expr) -> bool:
    source = values.value_of(node)
    if isinstance(source, ast.BinOp) and source not in syntax.ancestors(node):
        return _is_tensor(source.left) or _is_tensor(source.right)
    return syntax.method(source) in (*_FRACTIONAL, "sum", "max", "min", "abs") or _is_differentiated(node)


def _is_differentiated(node: ast.expr) -> bool:
    """Whether the same value gets `.backward()` whenever this statement runs."""
    if not isinstance(node, ast.Name):
        return False
    blocks = [syntax.block_of(each) for each in syntax.ancestors(node) if isinstance(each, ast.stmt)]
    return any(
        syntax.method(call) == "backward" and any(syntax.statement_of(call) in block for block in blocks)
        for each in scopes.occurrences(node)
        if isinstance(each, ast.Name)
        and (call := syntax.called_on(each))
        and values.reaching(each) == values.reaching(node)
    )
