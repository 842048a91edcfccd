"""Finds a recording's source files in the project, and checks that they are still what was recorded."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath

from syncscope.analysis import Analysis
from syncscope.errors import FileError
from syncscope.fixing.files import is_editable, is_environment, read_source
from syncscope.read.pytorch.recorded import MarkedRecording
from syncscope.recorded.run_log import StatementFrame
from syncscope.trace import SourceFrame

_NOT_THE_USERS = re.compile(r"^<|(site|dist)-packages[/\\]|(^|/)lib/python3")
_MOST_FOLDERS = 2000


def recorded_frames(analysis: Analysis) -> dict[str, set[SourceFrame]]:
    """The user's lines whose text is recorded, by file. The script comes first."""
    stacks: list[tuple[SourceFrame, ...]] = [
        tuple(SourceFrame(each.file, each.line, each.function, each.source) for each in finding.stack if each.exact)
        for finding in analysis.findings
    ]
    for study in analysis.latest.values():
        if isinstance(recording := study.trace.recording, MarkedRecording):
            stacks += [site.stack for site in recording.sites]
            stacks += [place.stack for place in recording.run.places] if recording.run else []
    frames: dict[str, set[SourceFrame]] = {}
    own = [frame for stack in stacks for frame in stack if frame.text and not _NOT_THE_USERS.search(frame.file)]
    for frame in sorted(own, key=lambda frame: frame.function != "<module>"):
        frames.setdefault(frame.file, set()).add(frame)
    return frames


def is_at_hand(analysis: Analysis, root: Path) -> bool:
    """Whether the source is where the recording says, unchanged."""
    try:
        return bool(locate(recorded_frames(analysis), root, {}, search=False))
    except FileError:
        return False


def locate(
    frames: Mapping[str, set[SourceFrame]], root: Path, edited: Mapping[Path, str], *, search: bool
) -> dict[str, Path]:
    """The project's file for each recorded name that has one. Raises FileError for one that has changed."""
    found = {}
    for name, own in frames.items():
        parts = [part for part in PureWindowsPath(name).parts if part.strip("\\.")]
        candidates = [root.joinpath(*parts[start:]) for start in range(len(parts)) if ":" not in parts[start]]
        files = [each.resolve() for each in candidates if is_editable(each, root)]
        if search and parts and not files:
            files = [each.resolve() for each in _named(parts[-1], root) if is_editable(each, root)]
        changed = {file: _changed_line(edited.get(file) or read_source(file), own) for file in files}
        matching = [file for file, frame in changed.items() if frame is None]
        if len(matching) == 1 or (matching and matching[0] in candidates):
            found[name] = matching[0]
        # Another project's utils.py is not this one's, changed.
        elif files and not matching and (name == next(iter(frames)) or not PureWindowsPath(name).root):
            frame = changed[files[0]]
            assert frame is not None
            raise FileError(
                str(files[0].relative_to(root)),
                f"it no longer matches the recording, in which line {frame.line} is `{frame.text}`; record it again",
            )
    return found


def _changed_line(text: str, frames: set[SourceFrame]) -> SourceFrame | None:
    lines = [line.strip() for line in re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))]
    for frame in sorted(frames, key=lambda each: each.line):
        # The recorder cuts a long line short.
        if not 0 < frame.line <= len(lines) or frame.text not in (lines[frame.line - 1], lines[frame.line - 1][:200]):
            return frame
        if isinstance(frame, StatementFrame):
            recorded = [line.strip() for line in frame.statement.split("\n")]
            if lines[frame.statement_line - 1 :][: len(recorded)] != recorded:
                return frame
    return None


def _named(name: str, root: Path) -> Iterator[Path]:
    for _, (folder, subfolders, names) in zip(range(_MOST_FOLDERS), os.walk(root), strict=False):
        subfolders[:] = sorted(each for each in subfolders if each[0] != "." and not is_environment(Path(folder, each)))
        if name in names:
            yield Path(folder, name)
