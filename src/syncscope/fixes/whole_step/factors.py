"""Numbers that change on each step, and only scale tensors. A graph can take such a number as a tensor."""

import ast
from itertools import takewhile

from syncscope.fixes.whole_step import variables
from syncscope.source import scopes, syntax
from syncscope.source.python import file_of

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


def is_factor(use: ast.expr, own: set[str]) -> bool:
    """Whether it is a variable that multiplies one of those that the step computes, also as `1 - weight`."""
    return isinstance(use, ast.Name) and (_multiplies(use, own) or _multiplies_in_callee(use))


def computed_from(counter: ast.expr, own: set[str]) -> list[ast.expr]:
    """The factor that is written out around a counter, as in `min(step / 100, 1) * penalty`, if there is one."""
    around = takewhile(
        lambda each: isinstance(each, ast.expr | ast.keyword) and not variables.read(each) & own,
        (counter, *syntax.ancestors(counter)),
    )
    widest = [each for each in around if isinstance(each, ast.expr)][-1:]
    return [each for each in widest if _multiplies(each, own) and not is_factor(counter, own)]


def freezes_a_counter(statement: ast.stmt, counters: set[str]) -> bool:
    """A factor does not count, since a tensor can stand in for it."""
    own = variables.assigned(*syntax.block_of(statement)) - counters
    return not all(is_factor(each, own) for each in variables.uses(statement, counters))


def _multiplies(node: ast.expr, own: set[str]) -> bool:
    above = syntax.parent(node)
    if not isinstance(above, ast.BinOp):
        return False
    other = above.left if above.right is node else above.right
    if isinstance(other, ast.Constant):
        return isinstance(above.op, ast.Add | ast.Sub | ast.Mult) and _multiplies(above, own)
    return isinstance(above.op, ast.Mult) and bool(variables.read(other) & own)


def _multiplies_in_callee(argument: ast.Name) -> bool:
    call = syntax.parent(argument)
    if not isinstance(call, ast.Call) or argument not in call.args or not (callee := _callee(call)):
        return False
    parameters = [each.arg for each in (*callee.args.posonlyargs, *callee.args.args)]
    given = dict(zip(call.args, parameters, strict=False)).get(argument)
    uses = [each for each in syntax.nodes(callee, ast.Name) if each.id == given]
    own = {*parameters, *variables.assigned(*callee.body)} - {given or ""}
    return bool(uses) and all(_multiplies(each, own) for each in uses)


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
