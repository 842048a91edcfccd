"""Writes a sorted region as a function under `@graphed`, in its old place, and the call of that."""

import ast
import re
import textwrap
from itertools import groupby

from syncscope.fixes.whole_step import branches, variables
from syncscope.fixes.whole_step.sorting import Sorted
from syncscope.source import editing, scopes, syntax
from syncscope.source.edits import DeclinedError, Edit, Kept
from syncscope.source.python import file_of, text_of

_EMPTY_LINE = re.compile(r"[ \t]*\r?\n")


def edits_for(plan: Sorted, name: str) -> list[Edit]:
    statements, update, tail = plan.region.statements, plan.region.update, plan.region.tail
    file = file_of(statements[0])
    indent, unit = file.indent_of(statements[0]), file.indent_unit
    flow = _Flow(plan)

    def lines(code: str, margin: str = indent) -> str:
        return editing.laid_out(file, code, margin)

    parts = _moved(plan.before, indent)
    inner = []
    for node, given in plan.inputs.items():
        opening, closing = (f"{given.function}(", ")") if given.function or node.lineno != node.end_lineno else ("", "")
        whole = editing.kept(node)
        parts += [f"{indent}{given.name} = {opening}", whole, closing + given.before + file.newline]
        # Its replacement takes in the character before it, so that other edits of it go with the moved text.
        inner.append(
            Edit(file.path, whole.start - 1, whole.end, (file.text[whole.start - 1] + given.name + given.inside,))
        )

    head = [f"{each}: object" for each in flow.undeclared]
    head += ["@graphed", f"def {name}({', '.join(flow.parameters)}):"]
    head += [f"    {word} {', '.join(names)}" for word, names in flow.shared.items() if names]
    start, end = _with_comments(statements[0])[0], file.lines_span(statements[-1])[1]
    body_end = _with_comments(tail[0])[0] if tail else end
    is_crowded = parts or (syntax.earlier(statements[0]) and not re.search(r"\n[ \t\r]*\n$", file.text[:start]))
    parts.append(lines("\n".join([""] * bool(is_crowded) + head)))
    at = start
    for each in sorted([*plan.before, *plan.after], key=syntax.position):
        begins, ends = _with_comments(each)
        parts += [Kept(at, begins, (indent, indent + unit))] * bool(file.text[at:begins].strip())
        outputs = plan.outputs.get(each, {})
        margin = file.indent_of(each) + unit
        parts += [f"{margin}{variable} = {code}{file.newline}" for variable, code in outputs.values()]
        inner += [_renamed(node, variable) for node, (variable, _) in outputs.items()]
        if each is syntax.block_of(each)[-1] and _is_emptied(plan, each):
            parts.append(lines("pass", margin))
        at = _past_second_gap(file.text, begins, ends) if not outputs else ends
    if at < body_end:
        parts += _ended(statements[-1], Kept(at, body_end, (indent, indent + unit)))

    results = ", ".join(flow.results)
    callee = f"{results} = {name}" if results else name
    arguments = ", ".join(plan.arguments.get(each, each) for each in flow.parameters)
    if arguments and len(indent + callee + arguments) > 110:
        arguments = f"\n    {arguments}\n"
    call = f"{callee}({arguments})"
    if plan.region.needs_no_grad:
        call = f"with torch.no_grad():\n{textwrap.indent(call, '    ')}"
    parts.append(lines(f"    return {results}\n" * bool(results) + f"\n{call}"))
    if update and plan.waits_for_update:
        parts += _ended(update, Kept(end, end := file.lines_span(update)[1]))
    later = _after(plan, indent)
    if guard := plan.region.guard:
        guarded = [lines(f"if {text_of(guard.test)}:"), *_ended(guard, Kept(body_end, end))]
        later = guarded + later if plan.waits_for_update else later + guarded
    parts += later
    return [Edit(file.path, start, end, tuple(parts)), *inner]


def _moved(statements: list[ast.stmt], margin: str) -> list[str | Kept]:
    return [
        part
        for each in statements
        for part in _ended(each, Kept(*_with_comments(each), (file_of(each).indent_of(each), margin)))
    ]


def _after(plan: Sorted, indent: str) -> list[str | Kept]:
    """What was under an `if` is under the same test again."""
    parts: list[str | Kept] = []
    for branch, group in groupby(plan.after, plan.branch_of.get):
        statements = [*group]
        if branch is None:
            parts += _moved(statements, indent)
            continue
        file, test = file_of(branch), plan.inputs[branch.test].name
        body, other = ([each for each in side if each in statements] for side in branches.sides(branch))
        for head, side in ((f"if {test}:", body), ("else:" if body else f"if not {test}:", other)):
            parts += [editing.laid_out(file, head, indent), *_moved(side, indent + file.indent_unit)] if side else []
    return parts


def _past_second_gap(text: str, begins: int, ends: int) -> int:
    """Lines that leave from between two empty ones take the second along."""
    gap = _EMPTY_LINE.match(text, ends)
    return gap.end() if gap and _EMPTY_LINE.match(text, text.rfind("\n", 0, begins - 1) + 1) else ends


class _Flow:
    """The function's parameters and results. A variable that may be unset is shared with the code around instead."""

    def __init__(self, plan: Sorted) -> None:
        statements = plan.region.statements
        first, scope = statements[0], syntax.scope_of(statements[0])
        if isinstance(scope, ast.ClassDef):
            raise DeclinedError("the step is in the body of a class")
        self._plan, self._gone = plan, [*plan.before, *plan.after, *plan.region.tail]
        inside = [each for each in variables.names(statements) if self._is_inside(each)]
        own = {each.id: each for each in inside if syntax.is_binding(each)}
        made = [variable for each in plan.outputs.values() for variable, _ in each.values()]
        given = {each.id: each for each in inside if variables.is_load(each) and not self._is_set_inside(each)}

        loops = syntax.loops_around(first)
        is_set = variables.assigned_before(first, scope) | variables.assigned(*plan.before)
        # Those that the loop sets anew are passed for the reader's sake, and to spare the helper a watched step.
        self._set_anew = variables.assigned_before(first, loops[0] if loops else scope)
        is_fresh = self._set_anew | variables.assigned(*plan.before)
        if isinstance(scope, syntax.Function):
            is_set |= {each.arg for each in syntax.nodes(scope.args, ast.arg)}
        if any(syntax.nodes(loop, ast.Delete) for loop in loops):
            is_set &= is_fresh
        is_fresh |= is_set & variables.assigned(*loops[:1])
        always = variables.always_assigned(statements) & variables.always_assigned(plan.inside)
        is_used = {name for name, node in own.items() if self._is_used_outside(node) or name in given}
        is_far = {name for name, node in own.items() if _is_used_by_another_scope(node, scope)}
        is_deleted = {each.id for each in inside if isinstance(each.ctx, ast.Del)}
        is_unsure = {name for name in is_used if name not in (is_set if name in given else always)}
        shared = [name for name in own if name in is_far | is_unsure | (is_deleted & is_used)]

        passed = (name for name in given if name in own or name in is_fresh or name in plan.arguments)
        self.parameters = [
            *(name for name in passed if name not in shared),
            *(each.name for each in plan.inputs.values()),
        ]
        self.results = [*dict.fromkeys([*(name for name in own if name in is_used and name not in shared), *made])]
        is_global = {name for name in shared if isinstance(scopes.owner_of(own[name]), ast.Module)}
        self.shared = {
            "global": [name for name in shared if name in is_global],
            "nonlocal": [name for name in shared if name not in is_global],
        }
        self.undeclared = [
            name for name in self.shared["nonlocal"] if all(map(self._is_inside, scopes.bindings(own[name])))
        ]

    def _is_inside(self, node: ast.AST) -> bool:
        """Whether it ends up in the function."""
        for each in (node, *syntax.ancestors(node)):
            if any(each in outputs for outputs in self._plan.outputs.values()):
                return True
            if each in self._plan.inputs or each in self._gone:
                return False
            if each in self._plan.region.statements:
                return True
        return False

    def _is_set_inside(self, load: ast.Name) -> bool:
        first = self._plan.region.statements[0]
        skipped = [*self._gone, *syntax.earlier(first)]
        top = syntax.parent(first)
        found = variables.assigned_before(syntax.statement_of(load), top, skipped)
        header = [top.target] if isinstance(top, ast.For) else top.items if isinstance(top, ast.With) else []
        is_only_outside = load.id in variables.assigned(*header, *self._plan.before)
        if is_only_outside:  # Then only an assignment by a statement that stays counts.
            earlier = [each for each in self._plan.inside if (each.end_lineno or 0) < load.lineno]
            return load.id in variables.always_assigned(earlier)
        return load.id in found

    def _is_used_outside(self, name: ast.Name) -> bool:
        region = self._plan.region.statements
        return any(
            {*syntax.ancestors(each)} & {*region} or variables.may_see(each, region)
            for each in scopes.occurrences(name)
            if isinstance(each, ast.Name) and variables.is_load(each) and not self._is_inside(each)
            if not self._is_fresh_input(each)
        )

    def _is_fresh_input(self, load: ast.Name) -> bool:
        """Whether it is read before the graph, once the loop has set it anew."""
        is_before = not {load, *syntax.ancestors(load)}.isdisjoint([*self._plan.before, *self._plan.inputs])
        return is_before and load.id in self._set_anew


def _is_used_by_another_scope(name: ast.Name, scope: ast.AST) -> bool:
    """A function that the step calls may read it."""
    if scopes.owner_of(name) is not scope:
        return True
    statement = syntax.statement_of(name)
    return any(
        syntax.scope_of(each) is not scope and syntax.statement_of(each) is not statement
        for each in scopes.occurrences(name)
    )


def _with_comments(statement: ast.stmt) -> tuple[int, int]:
    """Its lines, and the comments right above them."""
    file = file_of(statement)
    start, end = file.lines_span(statement)
    earlier = syntax.earlier(statement)
    limit = file.lines_span(earlier[0])[1] if earlier else 0
    while start > limit:
        above = file.text.rfind("\n", 0, start - 1) + 1
        if not re.match(r"[ \t]*#", file.text[above:start]):
            break
        start = above
    return start, end


def _ended(statement: ast.stmt, lines: Kept) -> list[str | Kept]:
    """A file's last line may lack its end."""
    file = file_of(statement)
    return [lines] if file.text[lines.end - 1] in "\r\n" else [lines, file.newline]


def _renamed(node: ast.expr, variable: str) -> Edit:
    whole, text = editing.kept(node), file_of(node).text
    has_brackets = not syntax.is_primary(node) and text[whole.start - 1] + text[whole.end] == "()"
    return Edit(file_of(node).path, whole.start - has_brackets, whole.end + has_brackets, (variable,))


def _is_emptied(plan: Sorted, statement: ast.stmt) -> bool:
    gone = [*plan.before, *(each for each in plan.after if not plan.outputs[each])]
    return all(each in gone for each in syntax.block_of(statement))
