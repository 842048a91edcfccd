"""Finds a recording's source files in the project, and checks that they are still what was recorded."""

import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from syncscope.analysis import Analysis
from syncscope.errors import FileError
from syncscope.read.pytorch.recorded import MarkedRecording, facts_in
from syncscope.recorded.facts import Facts
from syncscope.recorded.run_log import StatementFrame
from syncscope.source.files import is_editable, is_environment, read_source
from syncscope.trace import SourceFrame

_NOT_THE_USERS = re.compile(r"^<|(site|dist)-packages[/\\]|(^|/)lib/python3")
_SETTINGS_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_MOST_FOLDERS = 2000
_LONGEST_TEXT = 200  # The recorder cuts a line there.


@dataclass(frozen=True)
class Recorded:
    """What a recording holds of the program."""

    facts: Facts | None
    frames: dict[str, set[SourceFrame]]  # The lines whose text it has, for each of the user's files, the script first

    @classmethod
    def of(cls, analysis: Analysis) -> "Recorded":
        """Of a job, with the facts of a rank only if that has been studied."""
        stacks: list[tuple[SourceFrame, ...]] = [
            tuple(SourceFrame(each.file, each.line, each.function, each.source) for each in finding.stack if each.exact)
            for finding in analysis.findings
        ]
        facts = None
        for study in analysis.latest.values():
            if isinstance(recording := study.trace.recording, MarkedRecording):
                facts = facts or facts_in(recording)
                stacks += [site.stack for site in recording.sites]
                stacks += [place.stack for place in recording.run.places] if recording.run else []
        main = facts.environment.main if facts else None
        frames: dict[str, set[SourceFrame]] = {main: set()} if main else {}
        own = [frame for stack in stacks for frame in stack if frame.text and not _NOT_THE_USERS.search(frame.file)]
        for frame in sorted(own, key=lambda frame: frame.function != "<module>"):
            frames.setdefault(frame.file, set()).add(frame)
        return cls(facts, frames | {name: set() for name in (facts.checksums if facts else ()) if name not in frames})

    def locate(self, root: Path, *, search: bool) -> dict[str, Path]:
        """The project's file for each recorded name that has one. Raises FileError for one that has changed."""
        found = {}
        for name in self.frames:
            parts = [part for part in PureWindowsPath(name).parts if part.strip("\\.")]
            candidates = [root.joinpath(*parts[start:]) for start in range(len(parts)) if ":" not in parts[start]]
            files = [each.resolve() for each in candidates if self._is_editable(name, each, root)]
            if search and parts and not files:
                files = [each.resolve() for each in _named(parts[-1], root) if self._is_editable(name, each, root)]
            changes = {file: self._change(name, read_source(file)) for file in files}
            matching = [file for file, change in changes.items() if change is None]
            if len(matching) == 1 or (matching and matching[0] in candidates):
                found[name] = matching[0]
            # Another project's utils.py is not this one's, changed.
            elif not matching and (stale := [each for each in files if self._is_its_place(name, each, found)]):
                cause = f"it no longer matches the recording{changes[stale[0]]}; record it again"
                raise FileError(str(stale[0].relative_to(root)), cause)
        return found

    def _is_its_place(self, name: str, file: Path, found: dict[str, Path]) -> bool:
        """Whether it lies where the script's place says that it should."""
        if not found:
            return name == next(iter(self.frames))
        first, first_file = next(iter(found.items()))
        recorded, first_recorded = (PureWindowsPath(each).as_posix() for each in (name, first))
        if os.path.isabs(recorded) != os.path.isabs(first_recorded):
            return False
        return os.path.relpath(recorded, os.path.dirname(first_recorded) or ".") == os.path.relpath(
            file, first_file.parent
        )

    def _is_editable(self, name: str, path: Path, root: Path) -> bool:
        is_settings = self.facts is not None and name in self.facts.environment.configs
        return path.suffix in (_SETTINGS_SUFFIXES if is_settings else (".py",)) and is_editable(path, root)

    def _change(self, name: str, text: str) -> str | None:
        """None if there is none, and else what can be said of it."""
        text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        checksum = self.facts.checksums.get(name) if self.facts else None
        if checksum == zlib.crc32(text.encode()):
            return None
        lines = [line.strip() for line in text.split("\n")]
        for frame in sorted(self.frames[name], key=lambda each: each.line):
            if not _is_there(frame, lines):
                return f", in which line {frame.line} is `{frame.text}`"
        return None if checksum is None and self.frames[name] else ""


def _is_there(frame: SourceFrame, lines: list[str]) -> bool:
    recorded = {frame.line: frame.text or ""}
    if isinstance(frame, StatementFrame):
        recorded |= dict(enumerate(map(str.strip, frame.statement.split("\n")), frame.statement_line))
    return all(0 < number <= len(lines) and _is_same(text, lines[number - 1]) for number, text in recorded.items())


def _is_same(recorded: str, line: str) -> bool:
    """The recorder masks secrets, and may leave out a comment."""
    start, masked, _ = recorded.partition("***")
    if masked:
        return line.startswith(start.rstrip("\"'rbf"))
    rest = line.removeprefix(recorded).lstrip()
    return line.startswith(recorded) and (not rest or rest[0] == "#" or len(recorded) == _LONGEST_TEXT)


def _named(name: str, root: Path) -> Iterator[Path]:
    for _, (folder, subfolders, names) in zip(range(_MOST_FOLDERS), os.walk(root), strict=False):
        subfolders[:] = sorted(each for each in subfolders if each[0] != "." and not is_environment(Path(folder, each)))
        if name in names:
            yield Path(folder, name)
