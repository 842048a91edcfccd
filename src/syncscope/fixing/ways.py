"""The two ways to a patch: timed from a command, or untimed from a recording."""

import os
import stat
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from syncscope.analysis import Analysis
from syncscope.errors import FileError
from syncscope.fixing import outcome
from syncscope.fixing.matching import Recorded
from syncscope.fixing.proposals import propose
from syncscope.source.files import is_editable
from syncscope.source.project import Project

if TYPE_CHECKING:
    from syncscope.running import Command
    from syncscope.timing import Settings

_NO_FACTS = "The recording holds no facts about the program, so it gets only the edits that need none."


def fix(
    command: "Command", settings: "Settings", *, unsafe: bool, will_write: bool, tell: Callable[[str], None]
) -> outcome.Result:
    """Raises ScriptError if the program fails as it is."""
    from syncscope.fixing.recording import record
    from syncscope.fixing.search import Search

    began, here = time.monotonic(), command.directory.resolve()
    script = command.script and command.script.resolve()
    root = script.parent if script and not script.is_relative_to(here) else here
    tell("recording")
    analysis = record(command, settings)
    recorded = Recorded.of(analysis)
    if not (files := recorded.locate(root, search=True)) and not (script and is_editable(script, root)):
        cause = "none of the code that it ran is in the working directory, and installed code is never edited"
        raise FileError(command.label, f"{cause}; run this in the project")
    script = script if script and is_editable(script, root) else None
    proposals = propose(analysis, recorded, files, Project(root), script=script, words=command.words)
    if will_write:
        # Now, and not after minutes of trials
        refuse_read_only(edit.path for change in proposals.allowed(unsafe=unsafe) for edit in change.edits)

    result = Search(command, proposals, settings, began, tell).run(unsafe=unsafe)
    if not any(trace.devices for trace in analysis.report.traces):
        result.fixed.notes.append("The program used no GPU, so its recording can show no sync and no idle GPU.")
    if root != here and result.fixed.diff:
        result.fixed.notes.append(f"The diff's paths begin in {root}.")
    return result


def fix_from(analysis: Analysis, name: str, script: str | None, *, unsafe: bool) -> outcome.Result:
    """`name` is the recording's, and `script` the user's word for a trace that names no file."""
    root = Path.cwd().resolve()
    if script and not (script.endswith(".py") and is_editable(Path(script), root)):
        cause = "only .py files of the project are edited, and none that is installed"
        raise FileError(script, cause if os.path.isfile(script) else "no such file")
    analysis.study()
    recorded = Recorded.of(analysis)
    if not (files := recorded.locate(root, search=True)) and not script:
        if first := next(iter(recorded.frames), None):
            raise FileError(name, f"its source, {first}, is not in the working directory; run this in the project")
        raise FileError(
            name,
            "it holds no line of your source. Record with syncscope run, or name the script after the options for "
            "the edits that need no line",
        )
    named = Path(script).resolve() if script else None
    proposals = propose(analysis, recorded, files, Project(root), script=named)
    for path in (each for each in (*files.values(), named) if each and each.suffix == ".py"):
        proposals.project.python(path)  # A syntax error must not pass for a file with nothing to edit.
    result = outcome.untimed(proposals, unsafe=unsafe)
    result.fixed.notes += [_NO_FACTS] * (recorded.facts is None)
    return result


def refuse_read_only(paths: Iterable[Path]) -> None:
    """Also for the superuser, who could write them."""
    for path in paths:
        if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & stat.S_IWUSR):
            name = os.path.relpath(path)
            raise FileError(name, "it is read-only, so nothing was written; make it writable, or leave out --apply")
