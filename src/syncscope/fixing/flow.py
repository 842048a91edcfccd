"""Follows a value back to where it was made: through variables, containers, loops, arguments and other files."""

import ast
from collections.abc import Collection, Iterator
from typing import NamedTuple

from syncscope.fixing import syntax
from syncscope.fixing.project import Project

ITEM = object()  # In a path: any item, as a loop takes them
MOVES = ("to", "cuda", "train", "eval", "float", "half", "bfloat16")

_Path = tuple[object, ...]
_SAME_ITEMS = ("iter", "list", "tuple", "reversed", "itertools.cycle", "itertools.islice", "rich.progress.track")
_DEEPEST = 6


class Origin(NamedTuple):
    """An expression that cannot be followed further. `path` leads from it to the value, by index or key."""

    node: ast.AST
    path: _Path


def origins(project: Project, node: ast.AST, through: Collection[str] = ()) -> list[Origin]:
    """All that the value may be. The methods in `through` count as giving what they are called on."""
    return list(dict.fromkeys(_Search(project, through, frozenset()).value(node, ())))


def makers(project: Project, node: ast.AST, through: Collection[str] = ()) -> set[ast.AST]:
    return {each.node for each in origins(project, node, through)}


class _Search:
    def __init__(self, project: Project, through: Collection[str], asked: frozenset[ast.AST]) -> None:
        self._project, self._through = project, through
        self._asked = asked  # Calls whose method is being looked for
        self._seen: set[Origin] = set()

    def value(self, node: ast.AST, path: _Path) -> Iterator[Origin]:
        if (here := Origin(node, path)) in self._seen:
            return
        self._seen.add(here)
        steps = None if len(path) > _DEEPEST else self._steps(node, path)
        if not steps:
            yield here
        for step in steps or ():
            yield from self.value(*step)

    def _steps(self, node: ast.AST, path: _Path) -> list[tuple[ast.AST, _Path]] | None:
        if isinstance(node, ast.arg):
            return [(each, path) for each in self._arguments(node)]
        if syntax.is_binding(node):
            return _assigned(node, path)
        match node:
            case ast.Name() | ast.Attribute():
                return [(each, path) for each in self._bindings(node)]
            case ast.Subscript(value=whole, slice=key):
                step = () if isinstance(key, ast.Slice) else (key.value if isinstance(key, ast.Constant) else ITEM,)
                return [(whole, (*step, *path))]
            case ast.IfExp(body=body, orelse=other):
                return [(body, path), (other, path)]
            case ast.Tuple(elts=items) | ast.List(elts=items) if path:
                is_known = isinstance(path[0], int) and 0 <= path[0] < len(items)
                return [(each, path[1:]) for at, each in enumerate(items) if not is_known or at == path[0]]
            case ast.Dict(values=items) if path:
                return [(each, path[1:]) for each in items]
            case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item) | ast.DictComp(value=item) if path:
                return [(item, path[1:])]
            case ast.Call():
                return self._result(node, path)
        return None

    def _bindings(self, node: ast.Name | ast.Attribute) -> list[ast.AST]:
        if member := self._project.member(node):
            named = [each for each in syntax.nodes(member[0].tree, ast.Name) if each.id == member[1]]
            return [each for each in named if syntax.is_binding(each) and syntax.owner_of(each) is member[0].tree]
        if isinstance(node, ast.Name):
            return reaching(node)
        if self._project.name_of(node):
            return []
        stores = [each for each in self._project.attributes if each.attr == node.attr and syntax.is_binding(each)]
        if ast.unparse(node.value) == "self" and (own := syntax.class_of(node)):
            classes = self._project.lineage(own)[0]
            return [each for each in stores if syntax.class_of(each) in classes or ast.unparse(each.value) != "self"]
        classes = self._classes_of(node.value)
        return [each for each in stores if syntax.class_of(each) in classes] if classes else []

    def _result(self, call: ast.Call, path: _Path) -> list[tuple[ast.AST, _Path]] | None:
        name, method = self._project.name_of(call), syntax.method(call)
        if isinstance(function := self._callee(call), syntax.Function):
            yields = [each for each in syntax.nodes(function, ast.Yield) if syntax.scope_of(each) is function]
            if yields:
                return [(each.value or each, path[1:]) for each in yields] if path else None
            returns = [each for each in syntax.nodes(function, ast.Return) if syntax.scope_of(each) is function]
            return [(each.value or each, path) for each in returns]
        if method in self._through and not name:
            return [(syntax.receiver(call), path)]
        if method == "items" and path[1:2] == (1,):
            return [(syntax.receiver(call), (ITEM, *path[2:]))]
        if not call.args:
            return None
        if name == "next":
            return [(call.args[0], (ITEM, *path)), *((each, path) for each in call.args[1:])]
        if path and (name in _SAME_ITEMS or name.endswith(".tqdm")):
            return [(call.args[0], path)]
        if name == "enumerate" and path[1:2] == (1,):
            return [(call.args[0], (ITEM, *path[2:]))]
        if name == "zip" and len(path) > 1 and isinstance(path[1], int) and 0 <= path[1] < len(call.args):
            return [(call.args[path[1]], (ITEM, *path[2:]))]
        return None

    def _classes_of(self, instance: ast.expr) -> list[ast.ClassDef]:
        """With their bases. None unless the project defines all that it may be."""
        if ast.unparse(instance) == "self" and (own := syntax.class_of(instance)):
            return self._project.lineage(own)[0]
        if instance in self._asked or len(self._asked) > _DEEPEST:
            return []
        found = []
        for node, path in _Search(self._project, MOVES, self._asked | {instance}).value(instance, ()):
            made = self._project.definition(node.func) if isinstance(node, ast.Call) and not path else None
            if not isinstance(made, ast.ClassDef):
                return []
            found += self._project.lineage(made)[0]
        return found

    def _callee(self, call: ast.Call) -> ast.AST | None:
        if found := self._project.definition(call.func):
            return found
        name = syntax.method(call)
        defined = [each for own in self._project.classes for each in own.body if getattr(each, "name", None) == name]
        classes = self._classes_of(syntax.receiver(call)) if defined else []
        return next((each for own in classes for each in defined if syntax.parent(each) is own), None)

    def _arguments(self, parameter: ast.arg) -> list[ast.AST]:
        function = syntax.scope_of(parameter)
        if not isinstance(function, syntax.Function):
            return []
        listed, owner = function.args, syntax.parent(function)
        positional = [*listed.posonlyargs, *listed.args]
        defaults: dict[ast.arg, ast.expr | None] = dict(zip(positional[::-1], listed.defaults[::-1], strict=False))
        defaults |= dict(zip(listed.kwonlyargs, listed.kw_defaults, strict=True))
        is_static = "staticmethod" in map(ast.unparse, function.decorator_list)
        positional = positional[isinstance(owner, ast.ClassDef) and not is_static :]
        callee = owner if isinstance(owner, ast.ClassDef) and function.name == "__init__" else function
        found: list[ast.AST] = []
        for call in self._project.calls:
            is_named = callee.name in (syntax.method(call), self._project.name_of(call).rpartition(".")[2])
            if is_named and self._callee(call) is callee:
                given = dict(zip(positional, call.args, strict=False)).get(parameter)
                given = given or syntax.keyword(call, parameter.arg) or defaults.get(parameter)
                if given is None or syntax.has_unpacking(call):
                    return []
                found.append(given)
        return found


def _assigned(target: ast.AST, path: _Path) -> list[tuple[ast.AST, _Path]] | None:
    above = syntax.parent(target)
    if isinstance(above, ast.Tuple | ast.List) and not any(isinstance(each, ast.Starred) for each in above.elts):
        return [(above, ([*map(id, above.elts)].index(id(target)), *path))]
    if isinstance(above, ast.Assign | ast.AnnAssign | ast.NamedExpr) and above.value:
        return [(above.value, path)]
    if isinstance(above, ast.For | ast.comprehension):
        return [(above.iter, (ITEM, *path))]
    if isinstance(above, ast.withitem):  # As a progress bar is opened
        return [(above.context_expr, path)]
    return None


def reaching(name: ast.Name) -> list[ast.AST]:
    """The one binding that is sure to come last before this use; or else all."""
    bindings: list[ast.AST] = [each for each in syntax.occurrences(name) if syntax.is_binding(each)]
    scope = syntax.scope_of(name)
    if (
        len(bindings) < 2
        or syntax.owner_of(name) is not scope
        or any(syntax.scope_of(b) is not scope for b in bindings)
    ):
        return bindings
    for node in syntax.ancestors(name):
        if node is scope:
            break
        if not isinstance(node, ast.stmt):
            continue
        own = [each for each in bindings if syntax.is_inside(each, node)]
        if (
            isinstance(node, syntax.Loop)
            and own
            and not (isinstance(node, ast.For) and syntax.is_inside(name, node.iter))
        ):
            targets = [each for each in own if isinstance(node, ast.For) and syntax.is_inside(each, node.target)]
            return targets or bindings
        for before in syntax.earlier(node):
            if own := [each for each in bindings if syntax.is_inside(each, before)]:
                return own if isinstance(before, ast.Assign | ast.AnnAssign) else bindings
    return bindings
