"""Notes each line that a program prints, with its step."""

import sys
from typing import Any

from syncscope.inside.trial.journal import Journal

_MOST_LINES, _LONGEST_LINE = 20_000, 2000


def tap_output(journal: Journal) -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        _tap(stream, journal)


def _tap(stream: Any, journal: Journal) -> None:
    write, unfinished, count = stream.write, "", 0

    def write_and_note(text: str) -> Any:
        nonlocal unfinished, count
        written = write(text)
        if count < _MOST_LINES:
            *lines, unfinished = (unfinished + text).split("\n")
            unfinished = unfinished[-_LONGEST_LINE:]
            for line in lines:
                count += 1
                journal.note("printed", "", line[-_LONGEST_LINE:])
        return written

    stream.write = write_and_note
