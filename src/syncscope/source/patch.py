"""The difference between two texts of the project's files."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path

from syncscope.findings.report import Hunk
from syncscope.source.edits import length_in_common, lines_of

_NO_LAST_NEWLINE = "\n\\ No newline at end of file\n"


def unified_diff(root: Path, original: Mapping[Path, str], edited: Mapping[Path, str], context: int = 3) -> str:
    """With no `diff --git` line, so that git takes the paths from the working directory, not from its root."""
    lines: list[str] = []
    for path, text in sorted(edited.items()):
        name = path.relative_to(root).as_posix()
        name += "\t" * (" " in name)
        lines += difflib.unified_diff(
            lines_of(original.get(path, "")),
            lines_of(text),
            f"a/{name}" if path in original else "/dev/null",
            f"b/{name}",
            n=context,
        )
    return "".join(line if line.endswith("\n") else line + _NO_LAST_NEWLINE for line in lines)


def hunks(root: Path, original: Mapping[Path, str], edited: Mapping[Path, str]) -> Iterator[Hunk]:
    for path, text in edited.items():
        old, new = lines_of(original.get(path, "")), lines_of(text)
        # Comparing a long file whole takes seconds.
        head = length_in_common(old, new)
        tail = length_in_common(old[head:][::-1], new[head:][::-1])
        old, new = old[head : len(old) - tail], new[head : len(new) - tail]
        for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            if kind != "equal":
                file = path.relative_to(root).as_posix()
                removed, added, is_new = old[start:end], new[new_start:new_end], path not in original
                yield Hunk(file=file, line=head + start + 1, removed=removed, added=added, new_file=is_new)
