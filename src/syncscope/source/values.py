"""What a variable or a field was set to, as far as its own function or class tells."""

import ast

from syncscope.source import scopes, syntax


def reaching(name: ast.Name) -> list[ast.Name | ast.arg]:
    """The one binding that is sure to come last before this use; or else all."""
    bindings, scope = scopes.bindings(name), syntax.scope_of(name)
    if len(bindings) < 2 or any(syntax.scope_of(each) is not scope for each in bindings):
        return bindings
    for node in syntax.ancestors(name):
        if node is scope:
            break
        if not isinstance(node, ast.stmt):
            continue
        own = [each for each in bindings if syntax.is_inside(each, node)]
        if isinstance(node, ast.For) and not syntax.is_inside(name, node.iter) and own:
            return [each for each in own if syntax.is_inside(each, node.target)] or bindings
        if isinstance(node, ast.While) and own:
            return bindings
        for before in syntax.earlier(node):
            if own := [each for each in bindings if syntax.is_inside(each, before)]:
                return own if isinstance(before, ast.Assign | ast.AnnAssign) else bindings
    return bindings


def value_of(node: ast.expr) -> ast.expr:
    """Follows plain assignments back, while there is only one. It stops at a parameter, or at a loop's variable."""
    seen = {node}
    while len(found := stores(node)) == 1 and (value := syntax.assigned_value(found[0])) and value not in seen:
        seen.add(node := value)
    return node


def stores(node: ast.expr) -> list[ast.AST]:
    """The bindings that a name, or a field of `self`, may have its value from."""
    if isinstance(node, ast.Name):
        return [*reaching(node)]
    own = syntax.class_of(node)
    if own is None or not is_field(node):
        return []
    return [each for each in fields_in(own).get(ast.unparse(node), []) if syntax.is_binding(each)]


def is_field(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self"


@syntax.remembered
def fields_in(own: ast.ClassDef) -> dict[str, list[ast.Attribute]]:
    """Each mention of `self.name`, by that text."""
    found: dict[str, list[ast.Attribute]] = {}
    for each in filter(is_field, syntax.nodes(own, ast.Attribute)):
        found.setdefault(f"self.{each.attr}", []).append(each)
    return found


def parameter_of(node: ast.expr) -> ast.arg | None:
    """If the value is just what the function was given."""
    found = stores(node) if isinstance(node, ast.Name) else []
    return found[0] if len(found) == 1 and isinstance(found[0], ast.arg) else None


def argument_for(parameter: ast.arg, call: ast.Call) -> ast.expr | None:
    """What a call of the parameter's function passes for it by name or by position."""
    function = syntax.scope_of(parameter)
    assert isinstance(function, syntax.Function | ast.Lambda)
    positional = [*function.args.posonlyargs, *function.args.args]
    if isinstance(function, syntax.Function) and isinstance(syntax.parent(function), ast.ClassDef):
        positional = positional["staticmethod" not in map(ast.unparse, function.decorator_list) :]
    is_shifted = any(isinstance(each, ast.Starred) for each in call.args)
    by_position = {} if is_shifted else dict(zip(positional, call.args, strict=False))
    return syntax.keyword(call, parameter.arg) or by_position.get(parameter)


def written_in_place(node: ast.AST) -> ast.expr | None:
    """What the node changes: `x` in `x += 1`, `x[0] = 1`, `x.zero_()` and `out=x`."""
    if isinstance(node, ast.AugAssign):
        return node.target
    if isinstance(node, ast.Subscript) and syntax.is_binding(node):
        return node.value
    if isinstance(node, ast.keyword) and node.arg == "out":
        return node.value
    name = syntax.method(node)
    return syntax.receiver(node) if name.endswith("_") and not name.startswith("_") else None
