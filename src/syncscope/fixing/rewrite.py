"""Writes changes into source with LibCST, which keeps the formatting and the comments."""

import ast
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from syncscope.fixing.changes import KEPT, Change, DeclinedError, Edit, Guard, Insert, Remove, Replace, SetKeyword
from syncscope.fixing.project import Source, source_of
from syncscope.fixing.syntax import remembered

_TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


def rewritten(edits: Iterable[Edit]) -> dict[Path, str]:
    """The new text of each file that changes. A change that several edits share is made once."""
    by_source: dict[Source, list[Change]] = {}
    for change in dict.fromkeys(change for edit in edits for change in edit.changes):
        by_source.setdefault(source_of(change.node), []).append(change)
    return {source.path: _rewritten(source, changes) for source, changes in by_source.items()}


def _rewritten(source: Source, changes: list[Change]) -> str:
    twins = _twins(source.tree)
    text = twins.module.visit(_Writer(twins, changes)).code
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except SyntaxError:
        raise DeclinedError(f"the edit does not fit the way {source.path.name} is written") from None
    return "\ufeff" * source.text.startswith("\ufeff") + text


@remembered
def _twins(tree: ast.Module) -> "_Twins":
    return _Twins(source_of(tree))


class _Twins:
    """Finds LibCST's node for one of `ast`, by its place."""

    def __init__(self, source: Source) -> None:
        text = source.text.removeprefix("\ufeff")
        try:
            self.module = cst.parse_module(text)
        except cst.ParserSyntaxError:
            raise DeclinedError(f"LibCST cannot parse {source.path.name}") from None
        if self.module.code != text:
            raise DeclinedError(f"the layout of {source.path.name} would not be kept")
        self._lines = re.split(r"\r\n|\r|\n", text)
        self._expressions: dict[tuple[int, ...], cst.CSTNode] = {}
        self._statements: dict[tuple[int, ...], cst.CSTNode] = {}
        for node, span in MetadataWrapper(self.module, unsafe_skip_copy=True).resolve(PositionProvider).items():
            start = (span.start.line, span.start.column)
            if isinstance(node, cst.BaseExpression):
                self._expressions[*start, span.end.line, span.end.column] = node
            elif isinstance(node, cst.BaseCompoundStatement) or (
                isinstance(node, cst.SimpleStatementLine) and len(node.body) == 1
            ):
                self._statements[start] = node

    def of(self, node: ast.expr | ast.stmt) -> cst.CSTNode:
        start = self._place(node.lineno, node.col_offset)
        if isinstance(node, ast.stmt):
            twin = self._statements.get(start)
        else:
            twin = self._expressions.get((*start, *self._place(node.end_lineno or 0, node.end_col_offset or 0)))
        if twin is None:
            raise DeclinedError(f"line {node.lineno} holds several statements, or is laid out in an unusual way")
        return twin

    def _place(self, line: int, byte: int) -> tuple[int, int]:
        return line, len(self._lines[line - 1].encode()[:byte].decode(errors="ignore"))


class _Writer(cst.CSTTransformer):
    def __init__(self, twins: _Twins, changes: list[Change]) -> None:
        super().__init__()
        self._twins = twins
        self._updated: dict[cst.CSTNode, Any] = {}
        self._changes: dict[cst.CSTNode, list[Change]] = {}
        for change in changes:
            self._changes.setdefault(twins.of(change.node), []).append(change)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        changes = self._changes.get(original_node, [])
        for change in changes:
            if isinstance(change, SetKeyword):
                updated_node = _with_keyword(updated_node, change.name, change.code)
        self._updated[original_node] = updated_node
        if replacement := next((each for each in changes if isinstance(each, Replace)), None):
            updated_node = self._updated[original_node] = self._replaced(updated_node, replacement)
        if isinstance(original_node, cst.Module | cst.IndentedBlock):
            return self._block(original_node.body, updated_node)
        return updated_node

    def _replaced(self, old: Any, change: Replace) -> Any:
        new: Any = cst.parse_expression(change.code)
        if change.kept is not None:
            new = new.visit(_Filler(self._updated[self._twins.of(change.kept)]))
        return new if change.kept is change.node else new.with_changes(lpar=old.lpar, rpar=old.rpar)

    def _block(self, originals: Sequence[cst.CSTNode], block: Any) -> Any:
        body: list[Any] = []
        spare: list[cst.EmptyLine] = []  # The blank lines and comments above a statement that is removed
        for original, statement in zip(originals, block.body, strict=True):
            changes = self._changes.get(original, [])
            leading, spare = [*spare, *statement.leading_lines], []
            own = [statement.with_changes(leading_lines=[])]
            for change in changes:
                if isinstance(change, Guard):
                    own = [cst.If(cst.parse_expression(change.condition), cst.IndentedBlock(own))]
            own = [] if any(isinstance(each, Remove) for each in changes) else own
            inserts = [each for each in changes if isinstance(each, Insert)]
            inserts.sort(key=lambda each: not each.code.startswith("import "))
            before, after = (
                [_statement(each.code) for each in inserts if each.after == side] for side in (False, True)
            )
            if own := [*before, *own, *after]:
                body += [own[0].with_changes(leading_lines=leading), *own[1:]]
            else:
                spare = leading
        comments = [line for line in spare if line.comment]
        return block.with_changes(body=body, footer=[*comments, *block.footer])


class _Filler(cst.CSTTransformer):
    def __init__(self, kept: cst.BaseExpression) -> None:
        super().__init__()
        self._kept = kept

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.BaseExpression:
        if updated_node.value != KEPT:
            return updated_node
        needs_brackets = updated_node.lpar and not self._kept.lpar
        return self._kept.with_changes(lpar=updated_node.lpar, rpar=updated_node.rpar) if needs_brackets else self._kept


def _statement(code: str) -> Any:
    """It takes on the indentation and the line ends of the file that it goes into."""
    return (
        cst.parse_module(code.replace("\n\n", "\n").strip() + "\n")
        .body[0]
        .with_changes(leading_lines=[cst.EmptyLine(indent=False)] * code.startswith("\n"))
    )


def _with_keyword(call: cst.Call, name: str, code: str | None) -> cst.Call:
    arguments = list(call.args)
    at = next((at for at, each in enumerate(arguments) if each.keyword and each.keyword.value == name), None)
    if code is None:
        if at is not None:
            gone = arguments.pop(at)
            if arguments and at == len(arguments):
                ending = {"comma": gone.comma, "whitespace_after_arg": gone.whitespace_after_arg}
                arguments[-1] = arguments[-1].with_changes(**ending)
    elif at is not None:
        arguments[at] = arguments[at].with_changes(value=cst.parse_expression(code))
    else:
        new = cst.Arg(cst.parse_expression(code), cst.Name(name), _TIGHT)
        arguments[-1:] = _appended(call, new) if arguments else [new]
    return call.with_changes(args=arguments)


def _appended(call: cst.Call, new: cst.Arg) -> list[cst.Arg]:
    """The last argument and the new one, which gets a line of its own if the last has one."""
    last = call.args[-1]
    previous = call.args[-2].comma if len(call.args) > 1 else None
    gap = previous.whitespace_after if isinstance(previous, cst.Comma) else call.whitespace_before_args
    end = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else last.whitespace_after_arg
    between: Any = cst.SimpleWhitespace(" ")
    if isinstance(gap, cst.ParenthesizedWhitespace) and (previous or isinstance(last.comma, cst.Comma)):
        between = gap.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
        if isinstance(end, cst.ParenthesizedWhitespace):  # A comment stays on its own line.
            between = between.with_changes(first_line=end.first_line)
            end = end.with_changes(first_line=cst.TrailingWhitespace())
    if isinstance(last.comma, cst.Comma):
        new = new.with_changes(comma=cst.Comma(whitespace_after=end), whitespace_after_arg=last.whitespace_after_arg)
    else:
        new = new.with_changes(whitespace_after_arg=end)
    comma = cst.Comma(whitespace_after=between)
    return [last.with_changes(comma=comma, whitespace_after_arg=cst.SimpleWhitespace("")), new]
