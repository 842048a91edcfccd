"""A value that comes from a YAML, JSON or TOML file is changed there."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from syncscope.errors import FileError
from syncscope.fixes.writing import Request
from syncscope.source import settings
from syncscope.source.edits import DeclinedError, Edit

_MOST_OTHER_KEYS = 1  # Such as `type` or `_target_`, which names the class


class Table(NamedTuple):
    path: Path
    key: settings.Key
    items: dict[str, Any]

    def set(self, request: Request, name: str, value: settings.Value) -> Edit:
        return settings.set_key(self.path, request.project.text(self.path), self.key, name, value)


def holding(request: Request, items: Mapping[str, object], hints: Collection[str]) -> Table | None:
    """The table with these items. `hints` are words of the code that reads it."""
    return _best([each for each in tables(request) if _has(each, items)], hints)


def unpacked(
    request: Request, items: Mapping[str, object], every: Collection[str], hints: Collection[str]
) -> Table | None:
    """The table that was passed whole, so that a new key would be passed too. `every` names all arguments."""
    others = [(len(each.items.keys() - {*every}), each) for each in tables(request) if items and _has(each, items)]
    fewest = min([_MOST_OTHER_KEYS, *(count for count, _ in others)])
    return _best([each for count, each in others if count == fewest], hints)


def tables(request: Request) -> Iterator[Table]:
    """Of the files that the program read, in that order."""
    for name in request.facts.environment.configs if request.facts else ():
        if (path := request.files.get(name)) and path.suffix in settings.SUFFIXES:
            with suppress(FileError):  # It has tags that only the program can read.
                yield from (Table(path, *each) for each in settings.tables(path, request.project.text(path)))


def _has(table: Table, items: Mapping[str, object]) -> bool:
    return all(name in table.items and _is_same(table.items[name], value) for name, value in items.items())


def _is_same(written: object, passed: object) -> bool:
    # To PyYAML, 1e-3 is text.
    if isinstance(written, str) and isinstance(passed, float):
        with suppress(ValueError):
            return float(written) == passed
    return written == passed


def _best(found: list[Table], hints: Collection[str]) -> Table | None:
    def fit(table: Table) -> tuple[int, bool]:
        return sum(part in hints for part in table.key), "train" in str(table.key)

    best = [each for each in found if fit(each) == max(map(fit, found))]
    if len({each.key for each in best}) > 1:
        places = " and ".join(".".join(map(str, each.key)) or "the top" for each in best[:2])
        raise DeclinedError(f"{best[0].path.name} has the same value under {places}; change the right one by hand")
    return best[-1] if best else None  # A file that is read later overrides an earlier one.
