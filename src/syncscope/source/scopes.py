"""Which variable a name is, and what an imported name stands for. Python's `symtable` does the analysis."""

import ast
import symtable

from syncscope.source import syntax
from syncscope.source.python import file_of
from syncscope.source.syntax import remembered


@remembered
def owner_of(name: ast.Name) -> ast.AST:
    """The comprehension, function, class or module whose variable this is."""
    inner: ast.AST = name
    is_nested = False
    for outer in syntax.ancestors(name):
        if isinstance(outer, syntax.Comprehension):  # From Python 3.12 on, most of these have no table.
            targets = [part.id for loop in outer.generators for part in syntax.nodes(loop.target, ast.Name)]
            if name.id in targets and not syntax.is_inside(name, outer.generators[0].iter):
                return outer
        elif isinstance(outer, ast.Lambda) and inner is outer.body:
            if name.id in [each.arg for each in syntax.nodes(outer.args, ast.arg)]:
                return outer
        elif isinstance(outer, syntax.Function | ast.ClassDef) and inner in outer.body:
            table = _table(outer)
            if name.id in table.get_identifiers() and not (is_nested and isinstance(outer, ast.ClassDef)):
                if table.lookup(name.id).is_declared_global():
                    break
                if table.lookup(name.id).is_local():
                    return outer
            is_nested = True
        inner = outer
    return file_of(name).tree


def _table(scope: syntax.Function | ast.ClassDef) -> symtable.SymbolTable:
    return _tables(file_of(scope).tree)[scope.name, scope.lineno]


@remembered
def _tables(tree: ast.Module) -> dict[tuple[str, int], symtable.SymbolTable]:
    tables = [file_of(tree).symbols]
    for table in tables:
        tables += table.get_children()
    # Type parameters have a table of the same name, around the function's. The inner one comes later, and stays.
    return {(each.get_name(), each.get_lineno()): each for each in tables}


def occurrences(name: ast.Name) -> list[ast.Name | ast.arg]:
    """Of the same variable, in the order of the text."""
    return _variable(name)[0]


def bindings(name: ast.Name) -> list[ast.Name | ast.arg]:
    return _variable(name)[1]


def _variable(name: ast.Name) -> tuple[list[ast.Name | ast.arg], list[ast.Name | ast.arg]]:
    """Its occurrences and its bindings, worked out once for all that name it."""
    owner = owner_of(name)
    known = vars(owner).setdefault("variables", {})
    if name.id not in known:
        mentions = _mentions(owner).get(name.id, [])
        own = [
            each
            for each in mentions
            if (owner_of(each) if isinstance(each, ast.Name) else syntax.scope_of(each)) is owner
        ]
        known[name.id] = own, [each for each in own if syntax.is_binding(each)]
    found: tuple[list[ast.Name | ast.arg], list[ast.Name | ast.arg]] = known[name.id]
    return found


def unused_name(node: ast.AST, wanted: str) -> str:
    """One that the function or module around the node does not mention."""
    taken = _mentions(syntax.scope_of(node))
    while wanted in taken:
        wanted += "_"
    return wanted


@remembered
def _mentions(scope: ast.AST) -> dict[str, list[ast.Name | ast.arg]]:
    index: dict[str, list[ast.Name | ast.arg]] = {}
    inside = file_of(scope).nodes if isinstance(scope, ast.Module) else ast.walk(scope)
    for node in sorted((each for each in inside if isinstance(each, ast.Name | ast.arg)), key=syntax.position):
        index.setdefault(node.id if isinstance(node, ast.Name) else node.arg, []).append(node)
    return index


def name_of(node: ast.AST) -> str:
    """The full name of what is imported or built in, or of a call of that: `torch.nn.functional.relu` for `F.relu(x)`.

    It is empty for a variable, and for all that hangs on one.
    """
    node = node.func if isinstance(node, ast.Call) else node
    path: list[str] = []
    while isinstance(node, ast.Attribute):
        path, node = [node.attr, *path], node.value
    if not isinstance(node, ast.Name):
        return ""
    imported = _imports(file_of(node).tree).get(node.id)
    if bindings(node) or (imported is None and path):
        return ""
    return ".".join([imported or node.id, *path])


def spelling(node: ast.AST, module: str) -> str:
    """How the node's file names a module: `F` for `torch.nn.functional`, or else its full name."""
    return next((name for name, full in _imports(file_of(node).tree).items() if full == module), module)


@remembered
def _imports(tree: ast.Module) -> dict[str, str]:
    found = {}
    for node in file_of(tree).nodes:
        if isinstance(node, ast.Import):
            for each in node.names:
                first = each.name.partition(".")[0]
                found[each.asname or first] = each.name if each.asname else first
        elif isinstance(node, ast.ImportFrom):
            found |= {each.asname or each.name: f"{node.module or ''}.{each.name}" for each in node.names}
    return found
