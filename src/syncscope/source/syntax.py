"""Questions about a syntax tree whose nodes know their parents."""

import ast
from collections.abc import Callable, Iterator
from typing import TypeVar

Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.While
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_Node = TypeVar("_Node", bound=ast.AST)
_Answer = TypeVar("_Answer")


def remembered(question: Callable[[_Node], _Answer]) -> Callable[[_Node], _Answer]:
    """The answer is kept on the node, and so lives no longer than its tree."""

    def ask(node: _Node) -> _Answer:
        if question.__name__ not in vars(node):
            vars(node)[question.__name__] = question(node)
        answer: _Answer = vars(node)[question.__name__]
        return answer

    return ask


def parent(node: ast.AST) -> ast.AST:
    """A module is its own."""
    found: ast.AST = vars(node).get("parent", node)
    return found


def ancestors(node: ast.AST) -> Iterator[ast.AST]:
    while "parent" in vars(node):
        yield (node := parent(node))


def is_inside(node: ast.AST, outer: ast.AST) -> bool:
    return node is outer or outer in ancestors(node)


def nodes(tree: ast.AST, kind: type[_Node]) -> list[_Node]:
    return sorted((each for each in ast.walk(tree) if isinstance(each, kind)), key=position)


def position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def statement_of(node: ast.AST) -> ast.stmt:
    return next(each for each in (node, *ancestors(node)) if isinstance(each, ast.stmt))


@remembered
def scope_of(node: ast.AST) -> ast.AST:
    """The function, class or module that holds it."""
    kinds = Function | ast.Lambda | ast.ClassDef | ast.Module
    return next((each for each in ancestors(node) if isinstance(each, kinds)), node)


def class_of(node: ast.AST) -> ast.ClassDef | None:
    return next((each for each in ancestors(node) if isinstance(each, ast.ClassDef)), None)


def loops_around(node: ast.AST) -> list[Loop]:
    """In its own scope, the innermost first."""
    scope = scope_of(node)
    return [each for each in ancestors(node) if isinstance(each, Loop) and scope_of(each) is scope]


def block_of(statement: ast.stmt) -> list[ast.stmt]:
    blocks = (getattr(parent(statement), field, []) for field in ("body", "orelse", "finalbody"))
    return next(block for block in blocks if statement in block)


def earlier(statement: ast.stmt) -> list[ast.stmt]:
    """Of its block, the nearest first."""
    block = block_of(statement)
    return block[: block.index(statement)][::-1]


def calls_in(statement: ast.stmt) -> list[ast.Call]:
    """Of a compound statement, those of its header."""
    return [call for call in nodes(statement, ast.Call) if statement_of(call) is statement]


def method(node: ast.AST) -> str:
    """`to` for `x.to(device)`; empty for all that is no call of an attribute."""
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else ""


def receiver(call: ast.AST) -> ast.expr:
    assert isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)
    return call.func.value


def called_on(node: ast.AST) -> ast.Call | None:
    """The call, if `node` is the `x` of `x.method()`."""
    call = parent(parent(node))
    return call if isinstance(call, ast.Call) and method(call) and receiver(call) is node else None


def keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((each.value for each in call.keywords if each.arg == name), None)


def has_unpacking(call: ast.Call) -> bool:
    return any(each.arg is None for each in call.keywords) or any(isinstance(each, ast.Starred) for each in call.args)


def literal(node: ast.AST | None) -> object:
    """Ellipsis for what is not one."""
    try:
        return ast.literal_eval(node) if isinstance(node, ast.expr) else ...
    except (ValueError, TypeError):
        return ...


def is_primary(node: ast.AST) -> bool:
    """Safe to put a dot after."""
    return isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript)


def root_of(node: ast.expr) -> ast.expr:
    """`x` for `x[0].view(-1)`."""
    while isinstance(node, ast.Subscript) or method(node):
        node = node.value if isinstance(node, ast.Subscript) else receiver(node)
    return node


def is_binding(node: ast.AST) -> bool:
    return isinstance(node, ast.arg) or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load)


def assigned_value(target: ast.AST) -> ast.expr | None:
    """Also in `a, b = 0, []`."""
    above = parent(target)
    if isinstance(above, ast.Tuple) and isinstance(values := assigned_value(above), ast.Tuple):
        is_paired = len(values.elts) == len(above.elts) and isinstance(target, ast.expr)
        return values.elts[[*map(id, above.elts)].index(id(target))] if is_paired else None
    return above.value if isinstance(above, ast.Assign | ast.AnnAssign) and above.value is not target else None
