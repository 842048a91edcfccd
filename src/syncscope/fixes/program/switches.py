"""Settings of torch for the whole process."""

import ast

from syncscope.fixes.writing import Request
from syncscope.source import editing, scopes, syntax
from syncscope.source.edits import Edit


def at_start(request: Request, code: str) -> list[Edit]:
    """After the script's imports."""
    tree = request.main.tree
    added = editing.after_imports(tree, f"\n{code}")
    knows_torch = any(
        isinstance(each, ast.Import) and name.name.partition(".")[0] == "torch" and not name.asname
        for each in tree.body
        if request.main.span(each)[0] < added.end
        for name in getattr(each, "names", ())
    )
    return [added] if knows_torch else [editing.after_imports(tree, "import torch"), added]


def values_given(request: Request, *names: str) -> list[ast.expr]:
    """What the source assigns to these switches, or passes to them first. A name may lack its first parts."""
    found: list[ast.expr | None] = []
    for file in request.sources("|".join(name.rpartition(".")[2] for name in names)):
        for node in file.nodes:
            if isinstance(node, ast.Attribute | ast.Call) and scopes.name_of(node).endswith(names):
                if isinstance(node, ast.Call):
                    found += [*node.args, *(each.value for each in node.keywords)][:1]
                else:
                    found.append(syntax.assigned_value(node))
    return [each for each in found if each]
