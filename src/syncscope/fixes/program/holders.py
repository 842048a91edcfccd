"""Where a deferred number is kept: a variable, a field, or an item of either. Each use gets Python's numbers back."""

import ast
import re
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from syncscope.fixes.change import Change
from syncscope.fixes.program.reads import Kind, only_read
from syncscope.fixes.syncs import rare_logging
from syncscope.fixes.writing import Request
from syncscope.source import editing, scopes, syntax, values
from syncscope.source.edits import DeclinedError
from syncscope.source.python import file_of, text_of

_KEEP_NO_LIST = re.compile(
    r"sum|min|max|print|sorted|list|json\.dumps|numpy\.(mean|median|std|sum|array|average)|statistics\.\w+|torch\.tensor"
)
_DICTS = re.compile(r"dict|collections\.(defaultdict|OrderedDict|Counter)")


class Holder(Struct, dict=True):
    request: Request
    change: Change
    target: ast.expr  # `total`, `self.total` or `totals[key]`

    @cached_property
    def name(self) -> str:
        return text_of(self._base)

    def starts(self) -> list[object]:
        """The numbers that it is set to elsewhere. Declines where it is set to anything else."""
        found = []
        for each in self._mentions if self._base is self.target else ():
            above = syntax.parent(each)
            if syntax.is_binding(each) and not isinstance(getattr(above, "op", None), ast.Div):
                found.append(syntax.literal(syntax.assigned_value(each)))
                if type(found[-1]) not in (int, float):
                    raise DeclinedError(f"line {each.lineno} also sets `{self.name}`, to what may be of another type")
        return found

    def read_numbers(self, kind: Kind) -> None:
        self._note_hidden_uses()
        uses = [each for each in self._mentions if self._is_use(each)]
        if self._base is not self.target:
            self._check_is_dict()
            if any(syntax.called_on(each) is None and self._is_handed_on(each) for each in uses):
                self._note_doubt()
            numbers = f"key: value.item() for key, value in {self.name}.items() if torch.is_tensor(value)"
            self.change.edits += editing.importing(self.target, "torch")
            self._insert(uses, f"{self.name}.update({{{numbers}}})")
            return
        before = []
        for use in uses:
            is_logged = self._is_in_every_step(use) and rare_logging.guard(self.change, self.request, use)
            if is_logged or (isinstance(use, ast.Name) and syntax.scope_of(use) is not scopes.owner_of(use)):
                self._wrap(use, kind)
            else:
                before.append(use)
        self._insert(before, f"{self.name} = {kind}({self.name})")

    def read_lists(self, kind: Kind) -> None:
        """A line that takes the last few values reads only those, or a long run would get slower and slower."""
        self._note_hidden_uses()
        for other in filter(_adds_to_a_list, self._mentions if self._base is self.target else ()):
            if self._kind_added(other) == kind:
                continue
            if kind == "int":
                raise DeclinedError(f"what line {other.lineno} adds to `{self.name}` may not be a whole number")
            self.change.doubt(
                f"What line {other.lineno} adds to `{self.name}` must be a number too. It becomes a float."
            )
        whole: list[ast.expr] = []
        item = "each" if self.name == "value" else "value"
        for use in filter(self._is_use, self._mentions):
            part = syntax.parent(use)
            if self._base is self.target and isinstance(part, ast.Subscript) and part.value is use:
                self._place_for(use)
                if isinstance(part.slice, ast.Slice) and not syntax.is_binding(part):
                    self.change.edits.append(editing.replace(part, f"[{kind}({item}) for {item} in ", part, "]"))
                    continue
                if type(syntax.literal(part.slice)) is int and not syntax.is_binding(part):
                    self._wrap(part, kind)
                    continue
            if self._is_handed_on(use):
                self._note_doubt()
            whole.append(use)
        self._insert(whole, self._conversion_of_lists(kind, item))

    def _kind_added(self, mention: ast.expr) -> Kind | None:
        with suppress(DeclinedError):
            read = only_read(self.request, syntax.statement_of(mention))
            call = syntax.called_on(mention)
            added = (
                call.args
                if call and syntax.method(call) == "append"
                else getattr(syntax.parent(read.whole), "elts", [])
            )
            return read.kind if added == [read.whole] else None
        return None

    def _conversion_of_lists(self, kind: Kind, item: str) -> str:
        starts = [syntax.assigned_value(each) for each in self._mentions if syntax.is_binding(each)]
        is_plain = bool(starts) and all(syntax.literal(each) == [] for each in starts)
        if is_plain and all(len(getattr(syntax.parent(each), "targets", "")) < 2 for each in starts if each):
            return f"{self.name}[:] = [{kind}({item}) for {item} in {self.name}]"
        self._note_doubt()
        at, listed = scopes.unused_name(self.target, "at"), text_of(self.target)
        loop = "for {0} in range(len({1})):\n    {1}[{0}] = {2}({1}[{0}])"
        if not isinstance(self.target, ast.Subscript) or isinstance(self.target.slice, ast.Constant):
            return loop.format(at, listed, kind)
        self._check_is_dict()
        listed = scopes.unused_name(self.target, "numbers")
        return f"for {listed} in {self.name}.values():\n    " + loop.format(at, listed, kind).replace("\n", "\n    ")

    @cached_property
    def _base(self) -> ast.expr:
        base = self.target.value if isinstance(self.target, ast.Subscript) else self.target
        if not re.fullmatch(r"[\w.]+", ast.unparse(base)):
            raise DeclinedError(f"the uses of `{text_of(self.target)}` cannot be found")
        return base

    @cached_property
    def _statement(self) -> ast.stmt:
        return syntax.statement_of(self.target)

    @cached_property
    def _mentions(self) -> list[ast.expr]:
        """Outside the statement."""
        base = self._base
        found: list[ast.expr]
        if isinstance(base, ast.Name):
            found = [each for each in scopes.occurrences(base) if isinstance(each, ast.Name)]
        else:
            around = (syntax.class_of(base) if values.is_field(base) else None) or file_of(base).tree
            found = [each for each in syntax.nodes(around, ast.Attribute) if ast.unparse(each) == ast.unparse(base)]
        return [each for each in found if not syntax.is_inside(each, self._statement)]

    def _is_use(self, mention: ast.expr) -> bool:
        above = syntax.parent(mention)
        if self._base is not self.target and isinstance(above, ast.Subscript) and above.value is mention:
            mention, above = above, syntax.parent(above)
        if syntax.is_binding(mention):
            return isinstance(above, ast.AugAssign) and not isinstance(above.op, ast.Add)
        call = syntax.called_on(mention)
        is_counted = isinstance(above, ast.Call) and scopes.name_of(above) == "len"
        return not is_counted and not (call and syntax.method(call) in ("clear", "append"))

    def _is_handed_on(self, use: ast.expr) -> bool:
        """Whether other code may hold the container while it still gets tensors."""
        above = syntax.parent(use)
        if isinstance(above, ast.FormattedValue | ast.If | ast.IfExp | ast.For | ast.comprehension | ast.Subscript):
            return False
        if isinstance(above, ast.Call) and _KEEP_NO_LIST.fullmatch(scopes.name_of(above)):
            return False
        repeats = [loop for loop in syntax.loops_around(use) if syntax.is_inside(self._statement, loop)]
        starts = [syntax.statement_of(each) for each in self._mentions if syntax.is_binding(each)]
        is_anew = not repeats or any(each in repeats[0].body for each in starts)
        is_local = syntax.scope_of(use) is syntax.scope_of(self._statement)
        return not (is_anew and is_local and use.lineno > self._statement.lineno)

    def _check_is_dict(self) -> None:
        starts = [syntax.assigned_value(each) for each in self._mentions if syntax.is_binding(each)]
        is_dict = [
            isinstance(each, ast.Dict | ast.DictComp) or bool(each and _DICTS.fullmatch(scopes.name_of(each)))
            for each in starts
        ]
        if not is_dict or not all(is_dict):
            raise DeclinedError(f"the source does not show that `{self.name}` is a dict")
        self._note_doubt()

    def _note_hidden_uses(self) -> None:
        base = self._base
        if not isinstance(base, ast.Name):
            return self._note_doubt()
        owner, file = scopes.owner_of(base), file_of(base)
        is_passed_in = any(isinstance(each, ast.arg) for each in scopes.occurrences(base))
        is_importable = owner is file.tree and (file.path != self.request.main.path or not self._mentions)
        is_listed = re.search(r"\b(locals|globals|vars)\(\)", file.text if owner is file.tree else text_of(owner))
        return self._note_doubt() if is_passed_in or is_importable or is_listed else None

    def _note_doubt(self) -> None:
        self.change.doubt(f"Code that gets at `{self.name}` under another name finds tensors, not Python's numbers.")

    def _wrap(self, use: ast.expr, kind: Kind) -> None:
        if syntax.is_binding(use):
            raise DeclinedError(f"line {use.lineno} also changes `{self.name}`")
        self.change.edits.append(editing.replace(use, f"{kind}(", use, ")"))

    def _insert(self, uses: list[ast.expr], code: str) -> None:
        places: list[ast.stmt] = []
        for use in uses:
            place = self._place_for(use)
            if not any(self._covers(earlier, place) for earlier in places):
                self._check_is_set(place)
                places.append(place)
        self.change.edits += [editing.insert_before(place, code) for place in places]

    def _place_for(self, use: ast.expr) -> ast.stmt:
        place = _whole_statement(use)
        if isinstance(place, ast.While):
            raise DeclinedError(f"a loop's condition needs `{self.name}` on line {place.lineno}")
        if self._is_in_every_step(use):
            raise DeclinedError(f"line {place.lineno} needs `{self.name}` in every step")
        return place

    def _is_in_every_step(self, use: ast.expr) -> bool:
        place = _whole_statement(use)
        hot = next(iter(syntax.loops_around(self._statement)), syntax.scope_of(self._statement))
        outer = [each for each in _statements_around(place) if syntax.is_inside(each, hot) and each is not hot]
        branches = [each for each in outer[1:] if isinstance(each, ast.If | ast.Try)]
        exits = [each for inner in outer for each in syntax.earlier(inner) if each.lineno > self._statement.lineno]
        is_skipped = any(isinstance(getattr(each, "body", [each])[-1], ast.Continue | ast.Return) for each in exits)
        return bool(outer) and not is_skipped and all(syntax.is_inside(self._statement, each) for each in branches)

    def _covers(self, reading: ast.stmt, place: ast.stmt) -> bool:
        """Whether a read before one statement always comes before another, with no new tensor in between."""
        block = syntax.block_of(reading)
        later = next((each for each in _statements_around(place) if each in block), None)
        between = block[block.index(reading) : block.index(later) + 1] if later else []
        is_local = syntax.scope_of(reading) is syntax.scope_of(place) is syntax.scope_of(self._statement)
        return reading is place or (
            is_local and bool(between) and not any(syntax.is_inside(self._statement, each) for each in between)
        )

    def _check_is_set(self, place: ast.stmt) -> None:
        """A use may stand in `x if ready else 0`, but the read before it does not."""
        if not isinstance(self._base, ast.Name) or syntax.scope_of(place) is not scopes.owner_of(self._base):
            return
        before = [each for outer in _statements_around(place) for each in syntax.earlier(outer)]
        sets = [syntax.statement_of(each) for each in scopes.bindings(self._base)]
        is_conditional = any(isinstance(each, ast.IfExp | ast.BoolOp | ast.If) for each in ast.walk(place))
        if is_conditional and not any(each in before or syntax.is_inside(place, each) for each in sets):
            raise DeclinedError(f"`{self.name}` may not be set yet on line {place.lineno}")


def _adds_to_a_list(mention: ast.expr) -> bool:
    above, call = syntax.parent(mention), syntax.called_on(mention)
    if isinstance(above, ast.Subscript):
        return above.value is mention and isinstance(above.ctx, ast.Store)
    is_extended = isinstance(above, ast.AugAssign) and above.target is mention
    return is_extended or (call is not None and syntax.method(call) in ("append", "extend", "insert"))


def _statements_around(statement: ast.stmt) -> list[ast.stmt]:
    return [each for each in (statement, *syntax.ancestors(statement)) if isinstance(each, ast.stmt)]


def _whole_statement(node: ast.AST) -> ast.stmt:
    """Nothing can be put before an `elif`."""
    place = syntax.statement_of(node)
    while (
        isinstance(above := syntax.parent(place), ast.If)
        and above.orelse == [place]
        and place.col_offset == above.col_offset
    ):
        place = above
    return place
