"""Writes the entries of catalogue.md from the catalogue. A test fails when they are out of date."""

import difflib
import re
import textwrap
from itertools import groupby
from pathlib import Path

from syncscope.catalogue import load_catalogue

PAGE = Path(__file__).resolve().parent / "reference/catalogue.md"
MARK = "<!-- The rest is written by docs/generate_catalogue.py -->\n"


def paragraph(text):
    escaped = re.sub(r"[*<\[]|(?<!\w)_", lambda character: f"\\{character[0]}", text)
    return textwrap.fill(escaped, 120, break_long_words=False, break_on_hyphens=False)


def change(entry):
    lines = difflib.ndiff(entry.before.splitlines(), entry.after.splitlines())
    return "\n".join(["```diff", *(line for line in lines if not line.startswith("?")), "```"])


def described(entry, entries):
    how = "on a GPU" if entry.checked == "gpu" else "**in the source alone**"
    facts = f"`{entry.key}`. Owner: `{entry.owner}`. Checked {how}, with {entry.library} {entry.versions}."
    partners = [f"`{other.key}`" for other in entries if other.remedy == entry.remedy and other is not entry]
    yield f"### {paragraph(entry.title)}"
    yield paragraph(f"{facts} One remedy with {' and '.join(partners)}." if partners else facts)
    yield paragraph(f"{entry.reason} {entry.fix}")
    if entry.after:
        yield change(entry)
    if entry.partial or entry.gives_up:
        remains = "Some of these syncs remain. " if entry.partial else ""
        yield paragraph(remains + (f"**The cost:** {entry.gives_up}" if entry.gives_up else ""))


def page():
    entries = load_catalogue().entries
    libraries = {library: list(group) for library, group in groupby(entries, lambda entry: entry.library)}
    rows = ["| Library | Entries | That you can fix | Checked on a GPU |", "|---|--:|--:|--:|"]
    parts = []
    for library, group in libraries.items():
        fixable = sum(entry.owner in ("user", "setting") for entry in group)
        checked = sum(entry.checked == "gpu" for entry in group)
        rows.append(f"| [{library}](#{library}) | {len(group)} | {fixable} | {checked} |")
        parts += [f"## {library}", *(part for entry in group for part in described(entry, entries))]
    written = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return "\n\n".join([written + MARK.strip(), "## Libraries", "\n".join(rows), *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
