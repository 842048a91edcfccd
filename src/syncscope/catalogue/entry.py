"""What the catalogue knows about a place, as plain data."""

from typing import Literal

from msgspec import Struct

Owner = Literal["user", "setting", "library", "needed"]
Checked = Literal["gpu", "source"]


class Setting(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A remedy that is one keyword argument or, with no `keyword`, one call to make after the imports."""

    targets: tuple[str, ...]  # Dotted names of the callables that take it
    keyword: str | None = None
    value: str  # Python source


class Entry(Struct, frozen=True, kw_only=True):
    key: str  # "library/name"
    library: str
    title: str
    reason: str
    fix: str
    owner: Owner
    remedy: str  # Equal for the entries that one change removes
    gives_up: str = ""
    partial: bool = False  # The remedy leaves some of these syncs, or makes them rarer
    skips: str = ""  # A function around the sync whose calls the remedy saves altogether, as "package/file.py:name"
    versions: str = ""
    checked: Checked = "source"
    before: str = ""
    after: str = ""  # Empty where the user can change nothing
    setting: Setting | None = None
