"""Numbers that change on each step, and only scale tensors. A graph can take such a number as a tensor."""

import ast
from itertools import takewhile

from syncscope.fixes.whole_step import callees, variables
from syncscope.fixes.whole_step.evidence import Evidence
from syncscope.source import scopes, syntax
from syncscope.source.python import file_of, text_of

_HOST_RANDOM = ("random.", "numpy.random.")


def draws_on_host(node: ast.AST) -> list[ast.Call]:
    return [each for each in syntax.nodes(node, ast.Call) if scopes.name_of(each).startswith(_HOST_RANDOM)]


def changes_each_step(name: ast.Name, counters: set[str]) -> bool:
    """A counter, what a function makes of one, or a random number."""
    loops = syntax.loops_around(name)
    targets = [each for each in scopes.bindings(name) if loops and syntax.is_inside(each, loops[0])]
    values = [value for target in targets for value in _values_of(target)]
    calls = [each for each in values if isinstance(each, ast.Call)]
    is_scheduled = any(ast.unparse(argument) in counters for call in calls for argument in call.args)
    return name.id in counters or is_scheduled or any(call in draws_on_host(call) for call in calls)


def is_factor(use: ast.expr, own: set[str], evidence: Evidence) -> bool:
    """Whether it is a variable that multiplies one of those that the step computes, also as `1 - weight`."""
    return isinstance(use, ast.Name) and (_multiplies(use, own) or _multiplies_in_callees(use, evidence, ()))


def computed_from(counter: ast.expr, own: set[str]) -> list[ast.expr]:
    """The factor that is written out around a counter, as in `min(step / 100, 1) * penalty`, if there is one."""
    if isinstance(counter, ast.Name) and _multiplies(counter, own):
        return []  # It is a factor by itself.
    around = takewhile(
        lambda each: isinstance(each, ast.expr | ast.keyword) and not variables.read(each) & own,
        (counter, *syntax.ancestors(counter)),
    )
    widest = [each for each in around if isinstance(each, ast.expr)][-1:]
    return [each for each in widest if _multiplies(each, own)]


def freezes_a_counter(statement: ast.stmt, counters: set[str], evidence: Evidence) -> bool:
    """A factor does not count, since a tensor can stand in for it."""
    own = variables.assigned(*syntax.block_of(statement)) - counters
    return not all(is_factor(each, own, evidence) for each in variables.uses(statement, counters))


def _multiplies(node: ast.expr, own: set[str]) -> bool:
    above = syntax.parent(node)
    if isinstance(above, ast.UnaryOp):
        return isinstance(above.op, ast.USub) and _multiplies(above, own)
    if not isinstance(above, ast.BinOp):
        return False
    other = above.left if above.right is node else above.right
    if isinstance(other, ast.Constant):
        return isinstance(above.op, ast.Add | ast.Sub | ast.Mult) and _multiplies(above, own)
    is_scaling = isinstance(above.op, ast.Mult) or (isinstance(above.op, ast.Div) and above.right is node)
    return is_scaling and bool(variables.read(other) & own)


def _multiplies_in_callees(argument: ast.expr, evidence: Evidence, seen: tuple[ast.arg, ...]) -> bool:
    parameters = callees.parameters_for(argument, evidence)
    return bool(parameters) and all(each not in seen and _only_multiplies(each, evidence, seen) for each in parameters)


def _only_multiplies(parameter: ast.arg, evidence: Evidence, seen: tuple[ast.arg, ...]) -> bool:
    uses = [each for each in syntax.nodes(syntax.scope_of(parameter), ast.Name) if each.id == parameter.arg]
    return all(
        _multiplies(each, _variables_beside(each))
        or _multiplies_in_backward(each)
        or _multiplies_in_callees(each, evidence, (*seen, parameter))
        for each in uses
    )


def _multiplies_in_backward(use: ast.Name) -> bool:
    """As in a layer that reverses the gradient, after `ctx.weight = weight`."""
    statement, own = syntax.parent(use), syntax.class_of(use)
    if not own or not isinstance(statement, ast.Assign) or not any("Function" in text_of(each) for each in own.bases):
        return False
    fields = {each.attr for each in statement.targets if isinstance(each, ast.Attribute)}
    loads = [each for each in syntax.nodes(own, ast.Attribute) if each.attr in fields and not syntax.is_binding(each)]
    return len(fields) == len(statement.targets) and all(_multiplies(each, _variables_beside(each)) for each in loads)


def _variables_beside(node: ast.expr) -> set[str]:
    """The others of its function."""
    function = syntax.scope_of(node)
    names = {each.arg for each in syntax.nodes(function, ast.arg)} | variables.assigned(*vars(function)["body"])
    return names - variables.read(node) - {"self"}


def _values_of(target: ast.AST) -> list[ast.expr]:
    """For one of the results of a function, what the function assigns to that."""
    if value := syntax.assigned_value(target):
        return [value]
    targets = syntax.parent(target)
    if not isinstance(targets, ast.Tuple) or not (callee := _callee(syntax.assigned_value(targets))):
        return []
    returned = [each.value for each in syntax.nodes(callee, ast.Return) if isinstance(each.value, ast.Tuple)]
    names = [item for each in returned for one, item in zip(targets.elts, each.elts, strict=False) if one is target]
    bindings = [binding for each in names if isinstance(each, ast.Name) for binding in scopes.bindings(each)]
    return [value for each in bindings if (value := syntax.assigned_value(each))]


def _callee(call: ast.AST | None) -> ast.FunctionDef | None:
    """A plain function of the same file."""
    if not isinstance(call, ast.Call) or syntax.has_unpacking(call):
        return None
    defined = (each for each in file_of(call).tree.body if isinstance(each, ast.FunctionDef))
    found = [each for each in defined if each.name == scopes.name_of(call)]
    return found[0] if len(found) == 1 and not found[0].decorator_list else None
