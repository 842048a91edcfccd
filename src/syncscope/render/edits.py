"""A suggested edit in words, as a short diff to read, and as a patch to take away."""

import re
import shlex
from collections.abc import Iterable, Sequence

from syncscope.findings.report import Finding, SuggestedEdit, TraceReport
from syncscope.findings.units import counted
from syncscope.render.plain import printable


def edits_of(findings: Iterable[Finding]) -> list[SuggestedEdit]:
    return [edit for finding in findings for edit in finding.edits]


def edit_caption(edit: SuggestedEdit) -> str:
    return f"{edit.title}. Untimed{'; unsafe. ' if edit.gives_up else ', and keeps the results.'}{edit.gives_up}"


def diff_lines(edit: SuggestedEdit) -> list[str]:
    """Each begins with `@`, `-` or `+`. A hunk's common indentation is left out, and so is the text of a new file."""
    lines = []
    for hunk in edit.hunks:
        if hunk.new_file:
            lines.append(f"@ {hunk.file}: a new file of {counted(len(hunk.added), 'line')}")
            continue
        signed = [
            (sign, text.rstrip().expandtabs(4))
            for sign, part in (("-", hunk.removed), ("+", hunk.added))
            for text in part
        ]
        signed = [(sign, text) for sign, text in signed if text]
        margin = min((len(text) - len(text.lstrip()) for _, text in signed), default=0)
        lines += [f"@ {hunk.file}:{hunk.line}", *(f"{sign} {text[margin:]}" for sign, text in signed)]
    return [printable(each) for each in lines]


def fix_command(trace: TraceReport, edits: Sequence[SuggestedEdit]) -> str:
    """The command that times these edits. An older recording shows its script, but not the script's arguments."""
    scripts = (each.stack[0].file for each in trace.findings if each.stack and each.stack[0].function == "<module>")
    script = re.split(r"[/\\]", next(scripts, "SCRIPT"))[-1]
    edited = (hunk.file for edit in edits for hunk in edit.hunks if hunk.file.rpartition("/")[2] == script)
    unsafe = ["--unsafe-fixes"] * any(edit.gives_up for edit in edits)
    return printable(shlex.join(["syncscope", "fix", *unsafe, *(trace.command or [next(edited, script)])]))


def untimed_patch(diff: str, command: str) -> str:
    """`git apply` and `patch` pass over the lines before a diff."""
    return f"# Untimed. This command times the edits, and checks their results:\n# {command}\n{diff}"
