"""The changes that the writers offer for a recording, and what any set of them makes of the project."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from syncscope.analysis import Analysis
from syncscope.findings.fixes import LeftAlone
from syncscope.findings.report import REACHABLE, Finding, TraceReport, ranked
from syncscope.fixes.change import Change, Safety, with_options
from syncscope.fixes.writers import offers
from syncscope.fixes.writing import Request
from syncscope.fixing.matching import Recorded
from syncscope.fixing.schedule import Patch
from syncscope.source.edits import DeclinedError
from syncscope.source.project import Project

_OPTIONS_UNSEEN = "It changes an option of the program, which this command does not pass on itself."


@dataclass
class Proposals:
    project: Project
    report: TraceReport
    words: tuple[str, ...]  # The command line that options change
    changes: list[Change]  # Of every safety
    left: list[LeftAlone]
    _fitted: dict[Patch, Patch] = field(default_factory=dict)

    def allowed(self, *, unsafe: bool) -> list[Change]:
        return [each for each in self.changes if each.safety is Safety.SAFE or (unsafe and not each.display_only)]

    def fit(self, patch: Patch) -> Patch:
        """Leaves out each change that cannot be made together with those before it."""
        if patch not in self._fitted:
            fitting = patch if self._goes_together(patch) else ()
            for change in () if fitting else patch:
                fitting += (change,) * self._goes_together((*fitting, change))
            self._fitted[patch] = fitting
        return self._fitted[patch]

    def edited(self, patch: Iterable[Change]) -> dict[Path, str]:
        return self.project.edited(edit for change in patch for edit in change.edits)

    def diff(self, patch: Iterable[Change]) -> str:
        return self.project.diff(edit for change in patch for edit in change.edits)

    def words_with(self, patch: Iterable[Change]) -> tuple[str, ...]:
        return with_options(self.words, [option for change in patch for option in change.options])

    def _goes_together(self, patch: Patch) -> bool:
        with suppress(DeclinedError, ValueError):  # Two changes of one option
            self.edited(patch)
            self.words_with(patch)
            return True
        return False


def propose(
    analysis: Analysis,
    recorded: Recorded,
    files: dict[str, Path],
    project: Project,
    *,
    script: Path | None = None,
    words: Sequence[str] | None = None,
    unasked: bool = True,
) -> Proposals:
    """`words` is the command, where that is known. Raises FileError for a file that cannot be read or parsed."""
    facts, report = recorded.facts, analysis.report.traces[0]
    argv = facts.environment.argv if facts else ()
    script = files.get(facts.environment.main or "", script) if facts else script
    # A shell script, for one, keeps the program's options to itself.
    passes_options = words is None or _ends_in(words, argv)
    line = tuple(words) if words and passes_options else argv
    request = Request(project=project, files=files, report=report, facts=facts, script=script, words=line)
    found = offers(request, _in_order(analysis), unasked=unasked)
    for change in () if passes_options else (each for each in found.changes if each.options):
        change.doubt(_OPTIONS_UNSEEN, display_only=True)
    left = [LeftAlone(finding=finding, reason=reason) for finding, reason in found.declined if not finding.harmless]
    return Proposals(project, report, line, found.changes, left)


def _ends_in(words: Sequence[str], argv: Sequence[str]) -> bool:
    """`argv` is the program's own, with secrets masked, and begins with its file's name."""
    arguments = argv[1:]
    at = len(words) - len(arguments)
    if (
        not argv
        or at < 1
        or any(ours != theirs and "***" not in theirs for ours, theirs in zip(words[at:], arguments, strict=True))
    ):
        return False
    return Path(words[at - 1]).name == argv[0] or any(word in ("-m", "--module") for word in words[:at])


def _in_order(analysis: Analysis) -> list[Finding]:
    """That of the plan, and then the report's."""
    plan = [] if analysis.report.job else analysis.report.traces[0].plan
    planned = [key for stage in plan for key in stage.findings]
    findings = [each for each in ranked(analysis.findings) if each.fix_owner in REACHABLE]
    return sorted(findings, key=lambda each: planned.index(each.id) if each.id in planned else len(planned))
