"""How values flow into and out of a run of statements."""

import ast
import re
from collections.abc import Iterable, Sequence

from syncscope.source import scopes, syntax

_PURE_FUNCTIONS = {"len", "min", "max", "abs", "round", "float", "int", "bool", "pow", "divmod", "range"}


def names(nodes: Iterable[ast.AST]) -> list[ast.Name]:
    """But for the variables of comprehensions and lambdas."""
    return [
        each
        for node in nodes
        for each in syntax.nodes(node, ast.Name)
        if not isinstance(scopes.owner_of(each), syntax.Comprehension | ast.Lambda)
    ]


def loads(*nodes: ast.AST) -> list[ast.Name]:
    return [each for each in names(nodes) if is_load(each)]


def is_load(name: ast.Name) -> bool:
    return not isinstance(name.ctx, ast.Store) or isinstance(syntax.parent(name), ast.AugAssign)


def read(*nodes: ast.AST) -> set[str]:
    return {each.id for each in loads(*nodes)}


def assigned(*nodes: ast.AST) -> set[str]:
    return {each.id for each in names(nodes) if syntax.is_binding(each)}


def written(*statements: ast.stmt, in_place: bool = False) -> set[str]:
    """The paths that they assign, or change in place."""
    found = set()
    for node in (node for each in statements for node in ast.walk(each)):
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and syntax.is_binding(node):
            if isinstance(node, ast.Name) and isinstance(scopes.owner_of(node), syntax.Comprehension):
                continue
            if not in_place or isinstance(node, ast.Subscript) or isinstance(syntax.parent(node), ast.AugAssign):
                found.add(path_of(node))
        elif re.fullmatch(r"[a-z].*[a-z]_", syntax.method(node)) and not scopes.name_of(node):
            found.add(path_of(syntax.root_of(syntax.receiver(node))).removesuffix(".data"))
    return found - {""}


def always_assigned(statements: Iterable[ast.stmt]) -> set[str]:
    found: set[str] = set()
    for each in statements:
        if isinstance(each, ast.If):
            # No statement follows a side that raises.
            sides = [side for side in (each.body, each.orelse) if not (side and isinstance(side[-1], ast.Raise))]
            found |= set.intersection(*map(always_assigned, sides or [[]]))
        elif isinstance(each, ast.Try):
            found |= always_assigned(each.body).intersection(*(always_assigned(one.body) for one in each.handlers))
        elif isinstance(each, ast.With):
            found |= assigned(*each.items) | always_assigned(each.body)
        elif isinstance(each, ast.Assign | ast.AugAssign) or (isinstance(each, ast.AnnAssign) and each.value):
            found |= assigned(*getattr(each, "targets", None) or [vars(each)["target"]])
    return found


def assigned_before(statement: ast.stmt, top: ast.AST, skipped: Sequence[ast.stmt] = ()) -> set[str]:
    """The variables that are assigned on every way from the start of `top` to the statement."""
    found: set[str] = set()
    for each in (statement, *syntax.ancestors(statement)):
        if each is top:
            break
        if isinstance(each, ast.stmt):
            found |= always_assigned(one for one in syntax.earlier(each) if one not in skipped)
            above = syntax.parent(each)
            if isinstance(above, ast.For) and each in above.body:
                found |= assigned(above.target)
            elif isinstance(above, ast.With):
                found |= assigned(*above.items)
    return found


def may_see(load: ast.Name, region: Sequence[ast.stmt]) -> bool:
    """Whether a use outside the region can get a value that the region assigned."""
    if syntax.scope_of(load) is not syntax.scope_of(region[0]):
        return True
    block = syntax.block_of(region[0])
    following = block[block.index(region[-1]) + 1 :]
    ends = next((at for at, each in enumerate(following) if load.id in always_assigned([each])), None)
    if ends is not None and not any(
        isinstance(node, ast.Break | ast.Continue) for one in following[:ends] for node in ast.walk(one)
    ):
        return any(syntax.is_inside(load, each) for each in following[: ends + 1])
    for each in syntax.ancestors(load):
        for earlier in syntax.earlier(each) if isinstance(each, ast.stmt) else ():
            if earlier in region or syntax.is_inside(region[0], earlier):
                return True
            if load.id in always_assigned([earlier]):
                return False
        above = syntax.parent(each)
        if isinstance(above, ast.For) and each in above.body and load.id in assigned(above.target):
            return False
        if isinstance(above, syntax.Loop) and syntax.is_inside(region[0], above):
            return True
    return False


def path_of(node: ast.AST) -> str:
    """`self.meter` for `self.meter[key].total`"""
    if isinstance(node, ast.Attribute):
        inner = path_of(node.value)
        return f"{inner}.{node.attr}" if inner and inner == ast.unparse(node.value) else inner
    if isinstance(node, ast.Subscript | ast.Call):
        return path_of(node.value if isinstance(node, ast.Subscript) else node.func)
    return node.id if isinstance(node, ast.Name) else ""


def overlap(some: Iterable[str], others: Iterable[str]) -> bool:
    """Whether two of the paths are the same, or one leads to the other."""
    others = [*others]
    return any(f"{a}.".startswith(f"{b}.") or f"{b}.".startswith(f"{a}.") for a in some for b in others)


def is_arithmetic(node: ast.AST) -> bool:
    """Whether it calls nothing but Python's own mathematics, and asks tensors for nothing but their size."""
    return all(
        syntax.method(call) == "size"
        or (name := scopes.name_of(call)) in _PURE_FUNCTIONS
        or name.startswith("math.")
        or name in ("numpy.exp", "numpy.cos", "numpy.clip", "numpy.sqrt")
        for call in syntax.nodes(node, ast.Call)
    )


def counters(statement: ast.stmt) -> set[str]:
    """The paths of the numbers that change on each turn of the loop around a statement."""
    loops = syntax.loops_around(statement)
    owner, scope = syntax.class_of(statement), syntax.scope_of(statement)
    found: set[str] = set()
    if loops and isinstance(loops[0], ast.For):
        source, target = loops[0].iter, loops[0].target
        while isinstance(source, ast.Call) and source.args and scopes.name_of(source).endswith(("reversed", "tqdm")):
            source = source.args[0]
        if scopes.name_of(source).endswith(("range", "itertools.count")):
            found |= assigned(target)
        elif scopes.name_of(source) == "enumerate" and isinstance(target, ast.Tuple):
            found |= assigned(target.elts[0])
    for each in (one for top in (*loops[:1], owner) if top for one in syntax.nodes(top, ast.AugAssign)):
        is_each_turn = loops and syntax.loops_around(each)[:1] == loops[:1]
        is_count = isinstance(each.value, ast.Constant) or not read(each.value) & assigned(*loops[:1])
        is_made_anew = path_of(each.target) in assigned_before(each, loops[0] if loops else scope)
        if is_count and not is_made_anew and (is_each_turn or isinstance(each.target, ast.Attribute)):
            found.add(path_of(each.target))
    for assignment in syntax.nodes(loops[0], ast.Assign) if loops else ():
        others = read(assignment.value) & assigned(loops[0]) - found
        if syntax.method(assignment.value) == "item":
            found |= assigned(*assignment.targets)
        elif uses(assignment.value, found) and is_arithmetic(assignment.value) and not others:
            is_picked = any(uses(each.slice, found) for each in syntax.nodes(assignment.value, ast.Subscript))
            found |= set() if is_picked else assigned(*assignment.targets)
    return found


def uses(node: ast.AST, paths: set[str]) -> list[ast.expr]:
    found = (each for each in syntax.nodes(node, ast.expr) if isinstance(each, ast.Name | ast.Attribute))
    return [each for each in found if isinstance(each.ctx, ast.Load) and ast.unparse(each) in paths]
