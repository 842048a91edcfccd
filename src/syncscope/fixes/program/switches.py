"""Settings of torch for the whole process."""

import ast

from syncscope.fixes.change import Change
from syncscope.fixes.program import frameworks
from syncscope.fixes.writing import Request
from syncscope.source import editing, scopes, syntax
from syncscope.source.edits import DeclinedError, Edit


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


def turn_off(change: Change, request: Request, name: str, *, under_lightning: str) -> None:
    """Wherever the source or Lightning's Trainer turns it on. Declines if nothing does."""
    change.edits += [
        editing.replace(each, "False") for each in values_given(request, name) if syntax.literal(each) is True
    ]
    if (trainer := frameworks.find(request, "lightning")) and trainer.origin.arguments.get(under_lightning):
        frameworks.set_switch(change, request, "lightning", under_lightning, False)
    if not change.edits and not change.options:
        raise DeclinedError(f"no line of the project gives {name} a plain True")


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
