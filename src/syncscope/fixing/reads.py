"""A number that a statement reads from the GPU, and the arithmetic around it."""

import ast
import re
from typing import NamedTuple

from syncscope.fixing import syntax
from syncscope.fixing.changes import KEPT, DeclinedError, Replace
from syncscope.fixing.flow import origins
from syncscope.fixing.project import Project

_FRACTIONAL = re.compile(r"(?i)loss|criterion|entropy|norm|\.(mean|std|var|exp|log|float)\(| / ")
_WHOLE = re.compile(r"\.(long|int|argmax|argmin|count_nonzero)\(")


class Read(NamedTuple):
    call: ast.Call
    tensor: ast.expr
    kind: str  # "float" or "int"

    def left_on_gpu(self, suffix: str) -> Replace:
        operand = KEPT if syntax.is_primary(self.tensor) else f"({KEPT})"
        return Replace(self.call, operand + suffix, self.tensor)

    @property
    def is_reduced(self) -> bool:
        """Then it is a new tensor with no dimensions."""
        call = self.tensor
        return isinstance(call, ast.Call) and syntax.method(call) in ("mean", "sum") and not call.args + call.keywords


def only_read(project: Project, statement: ast.stmt) -> Read:
    """With two, the trace does not tell that both are of tensors."""
    reads = [
        call
        for call in syntax.calls_in(statement)
        if syntax.method(call) == "item" or (project.name_of(call) == "float" and len(call.args) == 1)
    ]
    if len(reads) != 1:
        raise DeclinedError("the line does not read exactly one number with .item() or float()")
    if project.mentions(r"'mps'"):
        raise DeclinedError("the script can also run on Apple's GPUs, which have no float64")
    call = reads[0]
    tensor = syntax.receiver(call) if syntax.method(call) else call.args[0]
    while syntax.method(tensor) in ("cpu", "detach") or (isinstance(tensor, ast.Attribute) and tensor.attr == "data"):
        tensor = tensor.value if isinstance(tensor, ast.Attribute) else syntax.receiver(tensor)
    if any(syntax.method(each) in ("cpu", "numpy", "tolist") for each in ast.walk(tensor)):
        raise DeclinedError("the line downloads a whole tensor first")
    return Read(call, tensor, _kind(project, tensor) if syntax.method(call) else "float")


def scaled(project: Project, read: Read) -> ast.expr:
    """The whole of `loss.item() * len(batch)`, where the other factors are Python's numbers."""
    node: ast.expr = read.call
    while isinstance(above := syntax.parent(node), ast.BinOp) and isinstance(above.op, ast.Mult | ast.Div):
        is_divisor = isinstance(above.op, ast.Div) and above.right is node
        if (
            is_divisor
            or read.kind == "int"
            or not is_number(project, above.right if above.left is node else above.left)
        ):
            raise DeclinedError("the value goes into arithmetic whose result could differ on the GPU")
        node = above
    return node


def is_number(project: Project, value: ast.expr, depth: int = 0) -> bool:
    def fits(node: ast.AST) -> bool:
        if isinstance(node, ast.BinOp):
            return depth < 3 and all(is_number(project, each, depth + 1) for each in (node.left, node.right))
        if isinstance(node, ast.Call):
            return project.name_of(node) in ("len", "int", "float") or syntax.method(node) in ("size", "numel", "item")
        if isinstance(node, ast.Attribute):
            return node.attr in ("shape", "num_graphs") or bool(re.search("(?i)arg|c(on)?fi?g|opt", ast.unparse(node)))
        return isinstance(node, ast.Constant) and isinstance(node.value, int | float)

    return all(fits(node) for node, _ in origins(project, value))


def _kind(project: Project, tensor: ast.expr) -> str:
    """A count must stay an int, or it would print as 5.0."""
    kinds = {_kind_of(node, tensor) for node, _ in origins(project, tensor)}
    if len(kinds) != 1 or not (kind := kinds.pop()):
        raise DeclinedError("the source does not show whether the value is a whole number")
    return kind


def _kind_of(node: ast.AST, tensor: ast.expr) -> str:
    if isinstance(node, ast.Call) and syntax.method(node) == "sum":
        is_torchs = ast.unparse(syntax.receiver(node)) == "torch" and node.args
        summed = node.args[0] if is_torchs else syntax.receiver(node)
        if not node.keywords and (isinstance(summed, ast.Compare) or syntax.method(summed) in ("eq", "ne")):
            return "int"
    text = ast.unparse(node)
    if syntax.method(node) == "mean" or (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)):
        return "float"
    uses = syntax.occurrences(tensor) if isinstance(tensor, ast.Name) else []
    if any((call := syntax.called_on(each)) and syntax.method(call) == "backward" for each in uses):
        return "float"
    is_counted = _WHOLE.search(text) or any(isinstance(each, ast.Compare) for each in ast.walk(node))
    is_fractional = _FRACTIONAL.search(f"{text} {ast.unparse(tensor)}")
    return "float" if is_fractional and (not is_counted or text.endswith(".float().sum()")) else ""
