"""The gate's settings: `[tool.syncscope]` of pyproject.toml."""

import difflib
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from syncscope.errors import FileError
from syncscope.findings.report import Finding, FormerName, Frame
from syncscope.gate.sync_sites import Site
from syncscope.support.pyproject import find_table, read_table

_Count = Annotated[float, Meta(ge=0)]
_Share = Annotated[float, Meta(ge=0, le=1)]


class Accepted(Struct, kw_only=True, rename="kebab"):
    """Syncs that the team has chosen to keep. A finding must fit every field that is given."""

    reason: str
    id: str | None = None
    rule: str | None = None
    op: str | None = None
    scope: str | None = None
    file: str | None = None
    function: str | None = None
    source: str | None = None  # Part of the line's text
    max_per_step: _Count | None = None

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("`reason` is empty: say why this sync may stay")
        if not any((self.id, self.rule, self.op, self.scope, self.file, self.function, self.source)):
            raise ValueError("An accepted finding needs one of id, rule, op, scope, file, function or source")

    def names(self, finding: Finding) -> bool:
        frames = [frame for frame in (finding.location, finding.library_frame) if frame]
        needs_frame = any(field is not None for field in (self.file, self.function, self.source))
        return (
            any(self._is_named(name) for name in (finding, finding.formerly, finding.symptom_of) if name)
            and self.scope in (None, *finding.scopes)
            and (not needs_frame or any(map(self._fits, frames)))
        )

    def _is_named(self, name: Finding | FormerName) -> bool:
        return self.id in (None, name.id) and self.rule in (None, name.rule) and self.op in (None, name.op)

    def _fits(self, frame: Frame) -> bool:
        return (
            self.function in (None, frame.function)
            and (self.file is None or _ends_with(frame.file, self.file))
            and (self.source or "") in (frame.source or "")
        )

    def covers(self, site: Site) -> bool:
        return self.names(site.finding) and (self.max_per_step is None or site.per_step <= self.max_per_step)


class Settings(Struct, kw_only=True, rename="kebab"):
    baseline: str | None = None
    max_syncs_per_step: _Count | None = None
    max_predicted_loss: _Share | None = None
    max_gpu_idle_share: _Share | None = None
    allow_missing_ranks: bool = False
    accept: list[Accepted] = []
    catalogue: list[str] = []  # The analysis reads these


def find_settings(start: Path) -> Settings:
    found = find_table(start)
    return _settings(found[1], found[0]) if found else Settings()


def load_settings(file: Path) -> Settings:
    table = read_table(file)
    if table is None:
        raise FileError(str(file), "it has no [tool.syncscope] table")
    return _settings(table, file)


def _settings(table: Any, file: Path) -> Settings:
    if not isinstance(table, dict):
        raise FileError(str(file), "tool.syncscope is not a table")
    _refuse_unknown_keys(table, Settings, "[tool.syncscope]", file)
    if isinstance(entries := table.get("accept"), list):
        for entry in entries:
            _refuse_unknown_keys(entry, Accepted, "[[tool.syncscope.accept]]", file)
    try:
        settings = msgspec.convert(table, Settings)
    except msgspec.ValidationError as error:
        raise FileError(str(file), str(error).replace("`$", "`tool.syncscope")) from None
    if settings.baseline is not None:
        settings.baseline = str(file.parent / settings.baseline)
    return settings


def _refuse_unknown_keys(table: Any, kind: type[Struct], heading: str, file: Path) -> None:
    known = [field.encode_name for field in msgspec.structs.fields(kind)]
    for key in table if isinstance(table, dict) else ():
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"did you mean '{close[0]}'?" if close else f"the keys are {', '.join(known)}"
            raise FileError(str(file), f"unknown key '{key}' in {heading}; {hint}")


def _ends_with(recorded: str, given: str) -> bool:
    """Either may be the longer: the profiler cuts the leading folders off some paths."""
    first, second = ("/" + path.replace("\\", "/").removeprefix("./") for path in (recorded, given))
    return first.endswith(second) or second.endswith(first)
