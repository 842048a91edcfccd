"""Reads one library's TOML file."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from syncscope.catalogue.entry import Checked, Entry, Owner, Setting
from syncscope.catalogue.place import Place
from syncscope.errors import FileError

_Text = Annotated[str, Meta(min_length=1)]
_Table = TypeVar("_Table", bound=Struct)
_FORMAT = 'The format is under "Your own entries" in docs/reference/catalogue.md.'


class Known(NamedTuple):
    entry: Entry
    places: tuple[Place, ...]


class _File(Struct, kw_only=True, forbid_unknown_fields=True):
    library: _Text
    versions: str = ""
    entry: dict[str, Any]


class _Entry(Struct, kw_only=True, forbid_unknown_fields=True):
    at: Annotated[tuple[Place, ...], Meta(min_length=1)]
    title: _Text
    reason: _Text
    fix: _Text
    owner: Owner
    remedy: str = ""
    gives_up: str = ""
    partial: bool = False
    skips: str = ""
    versions: str = ""
    checked: Checked = "source"
    before: str = ""
    after: str = ""
    setting: Setting | None = None


def read_entries(file: Path) -> list[Known]:
    document = _convert(_parse(file), _File, file, "")
    known = []
    for name, table in document.entry.items():
        written = _convert(table, _Entry, file, f"in [entry.{name}]: ")
        fields = msgspec.structs.asdict(written)
        del fields["at"]
        key = f"{document.library}/{name}"
        fields |= {prose: " ".join(fields[prose].split()) for prose in ("title", "reason", "fix", "gives_up")}
        fields |= {code: fields[code].strip() for code in ("before", "after")}
        fields |= {"remedy": written.remedy or key, "versions": written.versions or document.versions}
        known.append(Known(Entry(key=key, library=document.library, **fields), written.at))
    return known


def _parse(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise FileError(str(file), f"{error.strerror or error}. Correct `catalogue` in [tool.syncscope].") from None
    except UnicodeDecodeError:
        raise FileError(str(file), "not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FileError(str(file), f"not valid TOML ({error}). {_FORMAT}") from None


def _convert(table: Any, kind: type[_Table], file: Path, where: str) -> _Table:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise FileError(str(file), f"{where}{str(error).replace('`$.', '`')}. {_FORMAT}") from None
