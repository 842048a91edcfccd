"""Gives an object another argument, by editing the place that the value comes from.

That is the call itself, a caller, a dict, a default, a settings file or the command line.
"""

import ast
import re
import shlex
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from syncscope.fixes.change import Change, Option
from syncscope.fixes.program import configs, flags
from syncscope.fixes.writing import Request
from syncscope.recorded.facts import Origin
from syncscope.source import editing, scopes, syntax, values
from syncscope.source.edits import DeclinedError, Edit
from syncscope.source.python import text_of
from syncscope.source.settings import Value

_HF_PARSERS = ("parse_args_into_dataclasses", "parse_json_file", "parse_yaml_file", "parse_dict")


class Maker(Struct, frozen=True):
    """The call that makes an object."""

    call: ast.Call
    callers: tuple[ast.AST | None, ...] = ()  # What each frame above it was running, the nearest last
    arguments: Mapping[str, object] | None = None  # Those really passed; None without facts
    through: str = ""  # The library that the call asks to make it


def maker_of(request: Request, origin: Origin) -> Maker:
    callers = tuple(map(request.node_at, origin.stack[:-1]))
    return Maker(request.call_at(origin.stack), callers, origin.arguments, origin.through)


def set_argument(
    change: Change, request: Request, maker: Maker, name: str, value: Value, position: int | None = None
) -> None:
    """Adds what it takes to the change. `position` is the argument's, if it can be passed without its name."""
    old = (maker.arguments or {}).get(name, ...)
    if old == value and type(old) is type(value):
        return
    search = _Search(request, maker, old, value)
    for part in search.in_library(name) if maker.through else search.in_call(maker.call, name, position):
        if isinstance(part, Option):
            change.options += [part] * (part not in change.options)
        else:
            change.edits += [part] * (part not in change.edits)


class _Search(Struct, frozen=True):
    request: Request
    maker: Maker
    old: object  # Ellipsis if it was not passed, or is not known
    value: Value

    def in_call(self, call: ast.Call, name: str, position: int | None = None) -> list[Edit | Option]:
        if any(isinstance(each, ast.Starred) for each in call.args) and self.old is not ...:
            position = None
        by_position = call.args[position] if position is not None and position < len(call.args) else None
        if given := syntax.keyword(call, name) or by_position:
            return self._in_expression(given, name)
        unpacked = [each.value for each in call.keywords if each.arg is None]
        if not unpacked and self.old is ...:
            return [editing.add_argument(call, f"{name}={self._code}")]
        if self.old is not ...:
            return self._in_dicts(unpacked, name)
        if self.maker.arguments is None:
            raise DeclinedError(f"line {call.lineno} unpacks its options, and this recording does not say which")
        if table := self._unpacked_table():
            return [table.set(self.request, name, self.value)]
        # Under other settings the dict may have the key, and a keyword beside it would then be an error.
        return [editing.replace(unpacked[0], f'{{"{name}": {self._code}, **', *editing.operand(unpacked[0]), "}")]

    def in_library(self, name: str) -> list[Edit | Option]:
        """A parser or a builder makes the object, from the command line or from a table."""
        request, call = self.request, self.maker.call
        is_lightning_cli = scopes.name_of(call).endswith("CLI")
        if option := flags.changed_in(request.words, name, self.value):
            return [option]
        table = configs.holding(request, {name: self.old}, self._hints)
        if syntax.method(call) in _HF_PARSERS:
            table = table or next((each for each in configs.tables(request) if "output_dir" in each.items), None)
        elif is_lightning_cli:
            table = next((each for each in configs.tables(request) if each.key == ("trainer",)), None)
        if table := table or self._unpacked_table():
            return [table.set(request, name, self.value)]
        if is_lightning_cli or syntax.method(call) == _HF_PARSERS[0]:
            option = flags.appended(f"--{'trainer.' * is_lightning_cli}{name}", self.value)
            if not request.words:
                raise DeclinedError(f"the recording does not hold the command; add {shlex.join(option.new)} to it")
            return [option]
        raise DeclinedError(f"{self.maker.through} makes it on line {call.lineno}; have it pass {name}={self._code}")

    def _in_expression(self, given: ast.expr, name: str) -> list[Edit | Option]:
        source = values.value_of(given)
        if (literal := syntax.literal(source)) is not ...:
            if source is not given and isinstance(given, ast.Name) and len(scopes.occurrences(given)) > 2:
                source = source if re.search(name.rpartition("_")[2], given.id, re.IGNORECASE) else given
            return [] if literal == self.value else [editing.replace(source, self._code)]
        if isinstance(source, ast.Call) and scopes.name_of(source) in ("int", "bool") and len(source.args) == 1:
            return self._in_expression(source.args[0], name)
        if (parameter := values.parameter_of(source)) and (caller := self._caller_of(parameter)):
            if passed := values.argument_for(parameter, caller):
                return self._outer._in_expression(passed, name)
            if not syntax.has_unpacking(caller):
                return [editing.add_argument(caller, f"{parameter.arg}={self._code}")]
        if (key := _key_of(source)) and (found := self._under_key(key)):
            return [found]
        raise DeclinedError(f"{name} is `{text_of(given)}` on line {given.lineno}; make that {self._code}")

    def _in_dicts(self, unpacked: list[ast.expr], name: str) -> list[Edit | Option]:
        for source in map(values.value_of, unpacked):
            written = [each for each in _entries(ast.walk(source), name) if syntax.literal(each) in (self.old, ...)]
            if len(written) == 1:
                return self._in_expression(written[0], name)
            parameter = values.parameter_of(source)
            if parameter and (caller := self._caller_of(parameter)):
                if getattr(syntax.parent(parameter), "kwarg", None) is parameter:
                    return self._outer.in_call(caller, name)
                if passed := values.argument_for(parameter, caller):
                    return self._outer._in_dicts([passed], name)
        overridden = flags.changed(self.request, name, self.old, self.value)
        if not overridden and (table := self._unpacked_table()):
            return [table.set(self.request, name, self.value)]
        if found := self._under_key(name):
            return [found]
        raise DeclinedError(f"{name} comes from a dict that is made elsewhere; make it {self._code} there")

    def _under_key(self, key: str) -> Edit | Option | None:
        """In the order in which they override each other."""
        request = self.request
        if option := flags.changed(request, key, self.old, self.value):
            return option
        if table := configs.holding(request, {key: self.old}, self._hints):
            return table.set(request, key, self.value)
        if option := flags.added(request, key, self.value):
            return option
        written = [each for file in request.sources(re.escape(key)) for each in _entries(iter(file.nodes), key)]
        same = [each for each in written if self.old is not ... and syntax.literal(each) == self.old]
        return editing.replace(same[0], self._code) if len(same) == 1 else None

    def _unpacked_table(self) -> configs.Table | None:
        arguments, call = self.maker.arguments or {}, self.maker.call
        named = [*list(arguments)[: len(call.args) * (not self.maker.through)], *(each.arg for each in call.keywords)]
        plain = {key: value for key, value in arguments.items() if key not in named and not str(value).startswith("<")}
        return configs.unpacked(self.request, plain, arguments, self._hints)

    def _caller_of(self, parameter: ast.arg) -> ast.Call | None:
        """A library or a registry may stand between the two frames, and pass other arguments on."""
        function = syntax.scope_of(parameter)
        caller = self.maker.callers[-1] if self.maker.callers else None
        called = getattr(function, "name", None)
        if called == "__init__":
            called = getattr(syntax.parent(function), "name", None)
        is_its = isinstance(caller, ast.Call) and ast.unparse(caller.func).rpartition(".")[2] == called
        return caller if is_its and isinstance(caller, ast.Call) else None

    @property
    def _outer(self) -> "_Search":
        """One frame further out. The frame that is left still gives hints."""
        *outer, nearest = self.maker.callers
        return replace(self, maker=replace(self.maker, callers=(nearest, *outer)))

    @property
    def _hints(self) -> set[str]:
        code = [ast.unparse(each) for each in (self.maker.call, *self.maker.callers) if isinstance(each, ast.expr)]
        return set(re.findall(r"\w+", " ".join(code)))

    @property
    def _code(self) -> str:
        return editing.code_for(self.value)


def _key_of(node: ast.expr) -> str | None:
    """`workers` for `args.workers`, `config["workers"]`, `config.get("workers", 2)` and a variable of that name."""
    key: object = getattr(node, "attr", getattr(node, "id", None))
    if isinstance(node, ast.Subscript):
        key = syntax.literal(node.slice)
    elif isinstance(node, ast.Call) and syntax.method(node) in ("get", "pop") and node.args:
        key = syntax.literal(node.args[0])
    return key if isinstance(key, str) else None


def _entries(nodes: Iterator[ast.AST], key: str) -> Iterator[ast.expr]:
    """What is written for the key: in a dict, as a keyword, as a default, or in an assignment."""
    for node in nodes:
        if isinstance(node, ast.Dict):
            yield from (
                value for name, value in zip(node.keys, node.values, strict=True) if syntax.literal(name) == key
            )
        elif isinstance(node, ast.keyword) and node.arg == key:
            yield node.value
        elif isinstance(node, ast.arguments):
            pairs = [
                *zip([*node.posonlyargs, *node.args][::-1], node.defaults[::-1], strict=False),
                *zip(node.kwonlyargs, node.kw_defaults, strict=True),
            ]
            yield from (default for parameter, default in pairs if parameter.arg == key and default)
        elif isinstance(node, ast.expr) and syntax.is_binding(node) and _key_of(node) == key:
            yield from filter(None, [syntax.assigned_value(node)])
