"""Where an entry applies, and how well that fits one sync."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from syncscope.catalogue.frames import Call, any_fits

_OneOrMore = str | tuple[str, ...]


class Sync(NamedTuple):
    calls: Sequence[Call]
    ops: Sequence[str]
    kind: str
    is_library: Callable[[Call], bool]


class Fit(NamedTuple):
    """Greater is more specific."""

    has_function: bool
    has_caller: bool
    exactness: int
    conditions: int


class Place(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A sync must fit every field that is given, and one item of each list. See docs/reference/catalogue.md."""

    function: _OneOrMore = ()
    through: _OneOrMore = ()
    under: _OneOrMore = ()
    text: _OneOrMore = ()
    op: _OneOrMore = ()
    kind: Literal["upload", "download", "wait", "free"] | None = None
    direct: bool = False
    via: _OneOrMore = ()

    def __post_init__(self) -> None:
        if not self.function and not self.op:
            raise ValueError("A place needs a `function` or an `op`")
        if not self.function and (self.through or self.under or self.text):
            raise ValueError("`through`, `under` and `text` need a `function`")
        for pattern in (*_each(self.function), *_each(self.through), *_each(self.under), *_each(self.via)):
            file, _, function = pattern.partition(":")
            if not file.endswith((".py", "*")) or function.isdigit() or ":" in function:
                raise ValueError(f'Write "{pattern}" as "package/file.py:function", with no line number')

    def fit(self, sync: Sync) -> Fit | None:
        # Names without "::" are the user's own autograd functions.
        ops = [op for op in sync.ops if "::" in op][:1] if self.direct else sync.ops
        if self.kind not in (None, sync.kind) or (self.op and not any_fits(ops, _each(self.op))):
            return None
        conditions = bool(self.op) + bool(self.kind)
        if not self.function:
            return Fit(False, False, 0, conditions) if self._fits_caller(sync, sync.calls) else None
        for depth, call in reversed(list(enumerate(sync.calls))):
            for pattern in _each(self.function):
                if call.fits(pattern) and self._fits_around(sync, depth, pattern):
                    conditions += bool(self.text and call.source)
                    return Fit(True, bool(self.under), _exactness(pattern), conditions)
            if not _passes(call, self.through):
                break
        return None

    def _fits_around(self, sync: Sync, depth: int, pattern: str) -> bool:
        source, callers = sync.calls[depth].source, sync.calls[:depth]
        # With no text recorded, only a pattern that names its function in full is evidence enough.
        if self.text and not (any(text in source for text in _each(self.text)) if source else "*" not in pattern):
            return False
        if self.under and not any(self._is_under(outer, callers, pattern) for outer in _each(self.under)):
            return False
        return self._fits_caller(sync, [call for call in callers if call.path != sync.calls[depth].path])

    def _is_under(self, outer: str, callers: Sequence[Call], inner: str) -> bool:
        """Whether `outer` is among the callers, with no third party's code between it and the sync."""
        for call in reversed(callers):
            if call.fits(outer):
                return True
            if not (_passes(call, self.via) or call.is_in(_package(outer)) or call.is_in(_package(inner))):
                break
        return False

    def _fits_caller(self, sync: Sync, callers: Sequence[Call]) -> bool:
        caller = next((call for call in reversed(callers) if not _passes(call, self.via)), None)
        return not (self.direct and caller and sync.is_library(caller))


def _passes(call: Call, allowed: _OneOrMore) -> bool:
    return call.is_plumbing or any(map(call.fits, _each(allowed)))


def _each(value: _OneOrMore) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


def _package(pattern: str) -> str:
    top, slash, _ = pattern.partition(":")[0].partition("/")
    return f"{top}/*" if slash else top


def _exactness(pattern: str) -> int:
    """A named function tells more than a named file, and both tell most."""
    file, _, functions = pattern.partition(":")
    return 2 * (bool(functions) and "*" not in functions) + ("*" not in file)
