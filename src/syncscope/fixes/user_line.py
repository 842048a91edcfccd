"""Reads the user's own line, to answer in its terms. The text is untrusted: it is parsed, and never run."""

import ast
import re
import warnings
from collections.abc import Callable, Iterator

from syncscope.fixes.manual import branches, copies, reads, shapes
from syncscope.fixes.recipe import Fix
from syncscope.fixes.syncs import deferred_reads, indices, rare_checks, rare_logging

_LONGEST = 600
_LOGGING = re.compile(
    r"(?i)(^|[._])(print|log\w*|info|debug|warning|write|add_scalars?|set_postfix\w*|set_description)$"
)
_METER = re.compile(r"(?i)(loss|meter|acc|top\d|avg|metric)\w*\.update$")
_ENVIRONMENT = re.compile(r"(?i)(env|sim|game|world|robot)\w*\.(step|send|step_async)$")
_ENDING = re.compile(r"(?i)eos|done|finish|stop|converge|\btol|terminat")
_NAMED_INDEX = re.compile(r"[\w)\]]\[([A-Za-z_][\w.]*)[\],]")
_UPLOADING = re.compile(r"(\.to|\.cuda|[tT]ensor)\(")
_NOT_FINITE = ("isnan", "isinf", "isfinite")


class UserLine:
    """Each method gives the fix that fits the line, or None where the line does not tell."""

    def __init__(self, text: str | None) -> None:
        self._text = text if text and len(text) <= _LONGEST else ""
        self._statement = _parsed(self._text)

    def for_read(self, *, is_count: bool = False) -> Fix | None:
        """For .item(), float() and the like. `is_count` says that the trace shows a whole number."""
        known = self.needed() or self.for_branch() or self._summed(is_count) or self._collected() or self._logged()
        return known or self._size() or self._looked_up()

    def for_branch(self) -> Fix | None:
        statement = self._statement
        if reduction := self._python_reduction():
            return reduction
        if not isinstance(statement, ast.If | ast.While | ast.Assert):
            return None
        for call in self._calls(lambda name: name.endswith(_NOT_FINITE)):
            value = call.args[0] if call.args else _receiver(call)
            return rare_checks.CHECK_RARELY(value=ast.unparse(_read_of(value) or value))
        test = ast.unparse(statement.test)
        if isinstance(statement, ast.While):
            return branches.EXIT_RARELY(test=f"not ({test})")
        if any(isinstance(node, ast.Break) for node in self._nodes()) or _ENDING.search(test):
            return branches.EXIT_RARELY(test=f"({test})" if isinstance(statement.test, ast.BoolOp) else test)
        return branches.CHOOSE_ON_GPU()

    def for_download(self) -> Fix | None:
        sources = [_receiver(call) for call in self._calls(lambda name: name.endswith((".cpu", ".tolist")))]
        later = copies.DOWNLOAD_LATER(source=_operand(sources[-1])) if sources else None
        return self.needed() or self._logged() or self._looked_up(".cpu") or later

    def needed(self) -> Fix | None:
        return copies.HIDE_NEEDED_WAIT() if any(self._calls(_ENVIRONMENT.search)) else None

    def for_index(self) -> Fix | None:
        """Where the line uploads nothing but an index."""
        if _UPLOADING.search(ast.unparse(self._statement) if self._statement else self._text):
            return None
        if self._statement:
            parts = [part for node in self._nodes() if isinstance(node, ast.Subscript) for part in _parts(node.slice)]
            named = {ast.unparse(each) for each in parts if isinstance(each, ast.Name | ast.List | ast.Attribute)}
        else:  # One line of a longer statement
            named = set(_NAMED_INDEX.findall(self._text))
        if len(named) == 1:
            return indices.INDEX_ON_GPU(index=named.pop())
        return indices.SOME_INDEX_ON_GPU(index="index") if named else None

    def only_moves(self) -> bool:
        """Whether it has a .to() or .cuda(), and makes no tensor on a device."""
        is_placed = any(isinstance(node, ast.keyword) and node.arg == "device" for node in self._nodes())
        return bool(self.upload()) and not is_placed and not any(self._calls(lambda name: name.endswith(".new_tensor")))

    def upload(self) -> dict[str, str] | None:
        """The source and the device of the line's first .to() or .cuda(), and the view if the source is strided."""
        for call in self._calls(lambda name: name.endswith((".to", ".cuda"))):
            source, is_to = _receiver(call), _name(call).endswith(".to")
            device = ast.unparse(call.args[0]) if is_to and call.args else '"cuda"'
            if isinstance(source, ast.Subscript) and _is_strided(source.slice):
                return {"view": ast.unparse(source), "source": _operand(source.value), "device": device}
            return {"source": _operand(source), "device": device}
        return None

    def for_mask(self) -> Fix | None:
        found = [node for node in self._nodes() if isinstance(node, ast.Subscript) and _may_be_mask(node.slice)]
        if len({ast.unparse(node.slice) for node in found}) != 1:
            return None
        stored = [node for node in found if isinstance(node.ctx, ast.Store)]
        recipe, node = (shapes.ASSIGN_WITH_WHERE, stored[0]) if stored else (shapes.KEEP_MASK, found[0])
        return recipe(x=_operand(node.value), mask=_operand(node.slice))

    def _summed(self, is_count: bool) -> Fix | None:
        statement = self._statement
        if isinstance(statement, ast.AugAssign) and isinstance(statement.op, ast.Add | ast.Sub):
            total, terms = ast.unparse(statement.target), _terms(statement.value)
        elif isinstance(statement, ast.Assign):
            total, terms = ast.unparse(statement.targets[0]), _terms(statement.value)
            terms = terms if total in map(ast.unparse, terms) else []
        elif meter := next(self._calls(_METER.search), None):
            total, terms = (
                f"{ast.unparse(_receiver(meter))}.avg",
                [term for each in meter.args for term in _terms(each)],
            )
        else:
            return None
        counted = [tensor for each in terms if _name(each) != "float" and (tensor := _read_of(each))]
        is_whole = not total.endswith(".avg") and not any(isinstance(each, ast.Div) for each in self._nodes())
        if counted and is_whole and (is_count or all(map(_counts, counted))):
            line = self._with_tensors(terms, "")
            return deferred_reads.RUNNING_COUNT(line=line, total=total) if line else None
        line = self._with_tensors(terms, "double")
        return deferred_reads.RUNNING_SUM(line=line, total=total) if line else None

    def _collected(self) -> Fix | None:
        for call in self._calls(lambda name: name.endswith(".append")):
            if line := self._with_tensors(call.args, "clone"):
                return deferred_reads.COLLECT_VALUES(line=line, values=ast.unparse(_receiver(call)))
        return None

    def _logged(self) -> Fix | None:
        return (
            rare_logging.LOG_RARELY()
            if isinstance(self._statement, ast.Expr) and any(self._calls(_LOGGING.search))
            else None
        )

    def _size(self) -> Fix | None:
        bounds = [each for node in self._nodes() if isinstance(node, ast.Slice) for each in (node.lower, node.upper)]
        bounds += [each for call in self._calls("range".__eq__) for each in call.args]
        sizes = {ast.unparse(value) for each in bounds if each and (value := _read_of(each))}
        return reads.SIZE_ON_HOST(size=sizes.pop()) if len(sizes) == 1 else None

    def _looked_up(self, *downloads: str) -> Fix | None:
        """`table[index.item()]`; or `table[index]` in a line that reads nothing else."""
        lookups = [each for each in self._nodes() if isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Load)]
        for each in lookups:
            index = _read_of(each.slice)
            if isinstance(each.slice, ast.Call) and _name(each.slice).endswith(downloads):
                index = _receiver(each.slice)
            if index:
                return reads.TABLE_ON_GPU(table=_operand(each.value), index=_operand(index))
        named = [each for each in lookups if isinstance(each.slice, ast.Name)]
        if len(named) != 1 or downloads or any(map(_read_of, self._nodes())):
            return None
        table, name = _operand(named[0].value), _operand(named[0].slice)
        return reads.TABLE_ON_GPU(lead=f"If {name} is a GPU tensor, indexing reads it. ", table=table, index=name)

    def _python_reduction(self) -> Fix | None:
        """With an explicit read in the line, that is the sync, and Python's own functions get numbers."""
        if any(_read_of(node) for node in self._nodes()):
            return None
        for call in self._calls(("any", "all", "max", "min").__contains__):
            name, operands = _name(call), [_operand(each) for each in call.args]
            if len(operands) == 1 and isinstance(call.args[0], ast.GeneratorExp | ast.ListComp):
                listed = ast.unparse(ast.ListComp(call.args[0].elt, call.args[0].generators))
                return branches.REDUCE_ON_GPU(builtin=f"{name}()", call=f"torch.stack({listed}).{name}()")
            if len(operands) == 1:
                return branches.REDUCE_ON_GPU(builtin=f"{name}()", call=f"{operands[0]}.{name}()")
            if len(operands) == 2 and name in ("max", "min"):
                pair = ", ".join(f"torch.as_tensor({each})" for each in operands)
                return branches.COMPARE_ON_GPU(builtin=f"{name}()", call=f"torch.{name}imum({pair})")
        for node in self._nodes():
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
                if isinstance(node.comparators[0], ast.List | ast.Tuple | ast.Set) or _is_text(node.left):
                    continue
                found = f"({_operand(node.comparators[0])} == {_operand(node.left)}).any()"
                return branches.SEARCH_ON_GPU(
                    builtin="in", call=f"~{found}" if isinstance(node.ops[0], ast.NotIn) else found
                )
        return None

    def _with_tensors(self, values: list[ast.expr], method: str) -> str | None:
        """The statement, with those of the values that are reads left on the GPU. None unless that leaves no read."""
        found = [each for each in values if _read_of(each) and not (method and _name(each) == "int")]
        if self._statement is None or not found or len(found) != sum(bool(_read_of(each)) for each in self._nodes()):
            return None
        line = ast.unparse(self._statement)
        for read in found:
            tensor = _detached(_read_of(read) or read)
            line = line.replace(ast.unparse(read), f"{tensor}.{method}()" if method else tensor, 1)
        return line

    def _nodes(self) -> Iterator[ast.AST]:
        return ast.walk(self._statement) if self._statement else iter(())

    def _calls(self, fits: Callable[[str], object]) -> Iterator[ast.Call]:
        return (node for node in self._nodes() if isinstance(node, ast.Call) and fits(_name(node)))


def _parsed(text: str) -> ast.stmt | None:
    """A line may be only the head of a block, or one argument of a call."""
    text = re.sub(r"^elif\b", "if", text.strip())
    for completed in (text, f"{text}\n pass"):
        try:
            with warnings.catch_warnings(action="ignore"):
                body = ast.parse(completed).body
                ast.unparse(body[0])
            return body[0] if len(body) == 1 else None
        except (SyntaxError, ValueError, RecursionError, MemoryError, IndexError):
            continue
    return None


def _name(node: ast.AST) -> str:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def _receiver(call: ast.Call) -> ast.expr:
    return call.func.value if isinstance(call.func, ast.Attribute) else call.func


def _read_of(node: ast.AST) -> ast.expr | None:
    """The tensor that `node` reads as a number."""
    if not isinstance(node, ast.Call):
        return None
    if isinstance(node.func, ast.Attribute) and node.func.attr == "item":
        return node.func.value
    is_cast = _name(node) in ("float", "int") and len(node.args) == 1
    return (
        node.args[0] if is_cast and not _read_of(node.args[0]) and not isinstance(node.args[0], ast.Constant) else None
    )


def _counts(tensor: ast.expr) -> bool:
    """As `(a == b).sum()` does."""
    while isinstance(tensor, ast.Call) and _name(tensor).endswith((".cpu", ".detach")):
        tensor = _receiver(tensor)
    if not isinstance(tensor, ast.Call) or not _name(tensor).endswith(".sum"):
        return _name(tensor).endswith(".count_nonzero")
    summed = tensor.args[0] if _name(tensor) == "torch.sum" and tensor.args else _receiver(tensor)
    return isinstance(summed, ast.Compare) or _name(summed).endswith((".eq", ".ne", ".long", ".int", ".bool"))


def _detached(tensor: ast.expr) -> str:
    while isinstance(tensor, ast.Call) and _name(tensor).endswith((".cpu", ".detach")):
        tensor = _receiver(tensor)
    return f"{_operand(tensor)}.detach()"


def _operand(node: ast.expr) -> str:
    """Safe to put a dot after."""
    is_primary = isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript | ast.Constant | ast.List)
    return ast.unparse(node) if is_primary else f"({ast.unparse(node)})"


def _terms(node: ast.expr) -> list[ast.expr]:
    is_arithmetic = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub | ast.Mult | ast.Div)
    return [*_terms(node.left), *_terms(node.right)] if isinstance(node, ast.BinOp) and is_arithmetic else [node]


def _parts(index: ast.expr) -> list[ast.expr]:
    return index.elts if isinstance(index, ast.Tuple) else [index]


def _is_strided(index: ast.expr) -> bool:
    first, *rest = _parts(index)
    cuts_rows = any(not isinstance(each, ast.Slice) or each.lower or each.upper or each.step for each in rest)
    return (isinstance(first, ast.Slice) and (first.step is not None or cuts_rows)) or (
        isinstance(first, ast.Constant) and first.value is ... and cuts_rows
    )


def _may_be_mask(index: ast.expr) -> bool:
    return isinstance(index, ast.Name | ast.Attribute | ast.Compare | ast.UnaryOp | ast.BinOp | ast.Call) and not (
        isinstance(index, ast.UnaryOp) and isinstance(index.op, ast.USub)
    )


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
