"""Which of the project's own functions a call may run. They are found by name, so there may be several."""

import ast
import re

from syncscope.fixes.program import models
from syncscope.fixes.whole_step.evidence import Evidence
from syncscope.source import scopes, syntax, values


def parameters_for(argument: ast.expr, evidence: Evidence) -> list[ast.arg]:
    """One for each function that may be called. Empty if any of them cannot be told."""
    above = syntax.parent(argument)
    call = syntax.parent(above) if isinstance(above, ast.keyword) else above
    if not isinstance(call, ast.Call) or syntax.has_unpacking(call):
        return []
    found = []
    for function in _functions(call, evidence):
        positional = [*function.args.posonlyargs, *function.args.args][_takes_an_object(function) :]
        by_name = {each.arg: each for each in (*positional, *function.args.kwonlyargs)}
        by_position = dict(zip(call.args, positional, strict=False))
        found.append(by_name.get(above.arg or "") if isinstance(above, ast.keyword) else by_position.get(argument))
    return [each for each in found if each] if all(found) else []


def _functions(call: ast.Call, evidence: Evidence) -> list[ast.FunctionDef]:
    request, name = evidence.request, syntax.method(call) or scopes.name_of(call).rpartition(".")[2]
    if types := _called_classes(call, evidence):
        bodies = (each for own in models.classes(request, types) for each in own.body)
        return [each for each in bodies if isinstance(each, ast.FunctionDef) and each.name == "forward"]
    if not name or scopes.name_of(call).startswith(("torch.", "numpy.", "math.")):
        return []
    files = request.sources(rf"def +{re.escape(name)}\b")
    found = [each for file in files for each in file.nodes if isinstance(each, ast.FunctionDef) and each.name == name]
    return [] if any(each.decorator_list for each in found) else found


def _called_classes(call: ast.Call, evidence: Evidence) -> list[str]:
    """For a module, or a function of autograd."""
    if syntax.method(call) == "apply":
        return [ast.unparse(syntax.receiver(call))]
    events = [each for each in evidence.events_in(call) if evidence.nodes_of(each.stack)[-1] is call]
    seen = [
        evidence.request.known.models[each.index] for each in events if each.kind == "call" and each.index is not None
    ]
    made = map(syntax.assigned_value, values.stores(call.func))
    return [each.origin.type for each in seen] or [_class_made(each) for each in made if isinstance(each, ast.Call)]


def _class_made(call: ast.Call) -> str:
    if syntax.method(call) in ("to", "cuda") and isinstance(inner := syntax.receiver(call), ast.Call):
        return _class_made(inner)
    return scopes.name_of(call) or ast.unparse(call.func)


def _takes_an_object(function: ast.FunctionDef) -> bool:
    """As `self` or `ctx`."""
    return isinstance(syntax.parent(function), ast.ClassDef)
