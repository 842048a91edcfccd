"""A suggested edit as the lines of a small diff, which every format shows."""

from collections.abc import Iterable

from syncscope.findings.report import Finding, SuggestedEdit
from syncscope.render.plain import printable


def edits_of(findings: Iterable[Finding]) -> list[SuggestedEdit]:
    return [edit for finding in findings for edit in finding.edits]


def edit_caption(edit: SuggestedEdit) -> str:
    return f"{edit.title}. Untimed{'; unsafe. ' if edit.gives_up else ', and keeps the results.'}{edit.gives_up}"


def diff_lines(edit: SuggestedEdit) -> list[str]:
    """Each begins with `@`, `-` or `+`. A hunk's common indentation is left out."""
    lines = []
    for hunk in edit.hunks:
        signed = [
            (sign, text.rstrip().expandtabs(4))
            for sign, part in (("-", hunk.removed), ("+", hunk.added))
            for text in part
        ]
        signed = [(sign, text) for sign, text in signed if text]
        margin = min((len(text) - len(text.lstrip()) for _, text in signed), default=0)
        lines += [f"@ {hunk.file}:{hunk.line}", *(f"{sign} {text[margin:]}" for sign, text in signed)]
    return [printable(each) for each in lines]


def page_edits(findings: Iterable[Finding]) -> list[dict[str, object]]:
    return [{"caption": edit_caption(edit), "lines": diff_lines(edit)} for edit in edits_of(findings)]
