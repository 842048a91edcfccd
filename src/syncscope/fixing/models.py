"""Finds the script's models: where each is made, and where it is called."""

import ast
import re
from dataclasses import dataclass

from syncscope.fixing import syntax
from syncscope.fixing.changes import DeclinedError
from syncscope.fixing.flow import MOVES, makers
from syncscope.fixing.project import Project

_FROM_LIBRARIES = re.compile(
    r"torch\.nn\.(Sequential|Transformer(Encoder|Decoder)?)$|torchvision\.models\.\w+$|timm\.create_model$"
    r"|transformers\.\w*(Model|For[A-Z])\w*(\.from_pretrained|\.from_config)?$"
)
_MODULES = ("torch.nn.Module", "torch.nn.Sequential")


@dataclass(frozen=True)
class Model:
    target: ast.expr  # The variable or attribute that it is first given to
    made_by: set[ast.AST]
    calls: list[ast.Call]

    @property
    def statement(self) -> ast.stmt:
        return syntax.statement_of(self.target)

    @property
    def name(self) -> str:
        return ast.unparse(self.target)


def find_models(project: Project) -> list[Model]:
    """The outermost ones that the project's own code calls."""
    calls = {
        call: makers(project, call.func, MOVES)
        for call in project.calls
        if not is_module_class(project, syntax.class_of(call)) and not project.name_of(call).startswith("torch.")
    }
    models = []
    for source in project.sources.values():
        for target in syntax.nodes(source.tree, ast.expr):
            value = syntax.assigned_value(target) if isinstance(target, ast.Name | ast.Attribute) else None
            while value and syntax.method(value) in MOVES:
                value = syntax.receiver(value)
            if not isinstance(value, ast.Call) or is_module_class(project, syntax.class_of(target)):
                continue
            made_by = makers(project, value, MOVES)
            own = [call for call, callees in calls.items() if callees & made_by]
            if own and all(_is_model(project, each) for each in made_by) and not _is_returned(target):
                if any(not all(_is_model(project, each) for each in calls[call]) for call in own):
                    raise DeclinedError(f"`{ast.unparse(target)}` may be wrapped or replaced before it is called")
                models.append(Model(target, made_by, own))
    if not models:
        raise DeclinedError("the project's own code calls no model whose making can be found")
    return models


def is_module_class(project: Project, own: ast.ClassDef | None) -> bool:
    return own is not None and any(base in _MODULES for base in project.lineage(own)[1])


def _is_model(project: Project, node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    if isinstance(own := project.definition(node.func), ast.ClassDef):
        return is_module_class(project, own) and not re.search("(?i)loss|criterion|metric|entropy", own.name)
    return bool(_FROM_LIBRARIES.match(project.name_of(node)))


def _is_returned(target: ast.expr) -> bool:
    """Then the caller's variable is the place, after all that the function does to it."""
    uses = syntax.occurrences(target) if isinstance(target, ast.Name) else []
    return any(
        isinstance(statement := syntax.statement_of(each), ast.Return)
        and statement.value is not None
        and each in [syntax.root_of(part) for part in getattr(statement.value, "elts", [statement.value])]
        for each in uses
    )
