"""All writers, and the changes that they offer for a report."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from syncscope.findings.report import Finding
from syncscope.fixes import tf32
from syncscope.fixes.change import Change
from syncscope.fixes.whole_step import writer as whole_step
from syncscope.fixes.writing import Request, Writer
from syncscope.source.edits import DeclinedError

# Where two change the same text, the earlier is the one to prefer.
WRITERS: tuple[Writer, ...] = (whole_step.WRITER, tf32.WRITER)


@dataclass
class Offers:
    changes: list[Change] = field(default_factory=list)  # Of every safety, in the findings' order, then the unasked
    declined: list[tuple[Finding, str]] = field(default_factory=list)  # The reason is empty where there is no writer.


def offers(request: Request, findings: Sequence[Finding], *, unasked: bool = True) -> Offers:
    """Each change applies alone. Raises FileError for a file that cannot be read or parsed."""
    found = Offers()
    asked: list[Writer] = []
    for finding in findings:
        reasons, is_answered = [], False
        for part in (finding, *finding.symptoms):
            for writer in (each for each in WRITERS if each.fits(part)):
                asked.append(writer)
                try:
                    change = _offer(found.changes, writer, replace(request, finding=part))
                except DeclinedError as error:
                    reasons.append(str(error))
                    continue
                is_answered = True
                change.findings += [finding] * (finding not in change.findings)
        if not is_answered:
            found.declined.append((finding, next(filter(None, reasons), "")))
    for writer in WRITERS if unasked and request.facts else ():
        if writer.unasked and writer not in asked:
            with suppress(DeclinedError):
                _offer(found.changes, writer, request)
    return found


def _offer(changes: list[Change], writer: Writer, request: Request) -> Change:
    change = writer.write(request)
    if not change.edits and not change.options:
        raise DeclinedError("the program has that setting already")
    for each in changes:
        if (each.edits, each.options) == (change.edits, change.options):
            return each
    request.project.edited(change.edits)
    changes.append(change)
    return change
