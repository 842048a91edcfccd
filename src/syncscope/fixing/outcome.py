"""Puts what was decided into the plain data that `fix` prints."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from syncscope.findings.bench import Bench
from syncscope.findings.fixes import Attempt, Described, Fixed, Shown, Withheld
from syncscope.fixes.change import Change, Rung
from syncscope.fixing.proposals import Proposals
from syncscope.fixing.schedule import Decision, Dropped, Patch, whole_plan
from syncscope.support.masking import mask_words

_WORTH_TELLING = 1.05


@dataclass
class Result:
    fixed: Fixed
    original: dict[Path, str]  # The text of the files that the patch changes. A new file has none.
    edited: dict[Path, str]


def untimed(proposals: Proposals, *, unsafe: bool) -> Result:
    patch = whole_plan(proposals.allowed(unsafe=unsafe), proposals.fit)
    attempts = [Attempt(edits=_all_described(proposals, patch), outcome="untimed")] if patch else []
    return _result(proposals, patch, attempts, unsafe)


def timed(
    proposals: Proposals, decision: Decision, benches: Mapping[Patch, Bench], why_untried: str, *, unsafe: bool
) -> Result:
    best = decision.best
    groups: dict[Dropped, list[Change]] = {}
    allowed = proposals.allowed(unsafe=unsafe)
    for change in allowed:
        if change in decision.dropped:
            groups.setdefault(decision.dropped[change], []).append(change)
        # The others are alternatives that overlap a better change.
        elif change not in best and decision.next and (change.rung or change in whole_plan(allowed, proposals.fit)):
            groups.setdefault(Dropped("not-tried", why_untried), []).append(change)
    if best:
        groups = {Dropped("kept", benches[best].results.message, best): list(best), **groups}
    attempts = []
    for why, changes in groups.items():
        attempts.append(Attempt(edits=_all_described(proposals, changes), outcome=why.outcome, reason=why.reason))
        if why.outcome in ("kept", "no-gain") and (bench := benches.get(why.patch or ())):
            attempts[-1].patch_speedup, attempts[-1].patch_speedup_range = bench.speedup, bench.speedup_range
            if why.outcome == "kept" or (not best and {*changes} == {*(why.patch or ())}):
                attempts[-1].speedup, attempts[-1].speedup_range = bench.speedup, bench.speedup_range
    result = _result(proposals, best, attempts, unsafe)
    result.fixed.total = benches.get(best)
    return result


def _result(proposals: Proposals, patch: Patch, attempts: list[Attempt], unsafe: bool) -> Result:
    edited = proposals.edited(patch)
    answered = {finding.id for change in patch for finding in change.findings}
    shown = [
        Shown(edit=_described(proposals, each), diff=proposals.diff([each]), command=_command(proposals, [each]))
        for each in proposals.changes
        if each.display_only and not (each.findings and answered.issuperset(finding.id for finding in each.findings))
    ]
    fixed = Fixed(
        diff=proposals.diff(patch),
        command=_command(proposals, patch),
        attempts=attempts,
        left=proposals.left,
        shown=shown,
        withheld=None if unsafe else _withheld(proposals),
    )
    return Result(fixed, proposals.project.original(edited), edited)


def _command(proposals: Proposals, patch: Sequence[Change]) -> str | None:
    if not any(change.options for change in patch):
        return None
    return shlex.join(mask_words(proposals.words_with(patch))).replace("'***'", "***")


def _withheld(proposals: Proposals) -> Withheld | None:
    plan = whole_plan(proposals.allowed(unsafe=True), proposals.fit)
    if not (more := [change for change in plan if change.gives_up]):
        return None
    return Withheld(edits=_all_described(proposals, more), predicted_speedup=_predicted(proposals, plan))


def _predicted(proposals: Proposals, plan: Patch) -> float | None:
    """As far as the report goes: it has no figure for a change that only the facts call for."""
    report, graph = proposals.report, proposals.report.cuda_graph
    answered = {finding.id for change in plan for finding in change.findings}
    gains = [finding.predicted_speedup for change in plan for finding in change.findings]
    for stage in report.plan:
        if not answered.issuperset(stage.findings):
            break
        gains.append(stage.cumulative_speedup)
    if graph and graph.advised and plan[0].rung == Rung.WHOLE_STEP:
        gains.append(graph.predicted_speedup)
    return max((gain for gain in gains if gain and gain >= _WORTH_TELLING), default=None)


def _all_described(proposals: Proposals, changes: Iterable[Change]) -> list[Described]:
    return [_described(proposals, change) for change in changes]


def _described(proposals: Proposals, change: Change) -> Described:
    project = proposals.project
    places = {
        (edit.path.relative_to(project.root).as_posix(), project.text(edit.path).count("\n", 0, edit.start) + 1)
        if project.exists(edit.path)
        else (edit.path.relative_to(project.root).as_posix(), 1)
        for edit in change.edits
    }
    lines = [f"{file}:{line}" for file, line in sorted(places)] + ["the command"] * bool(change.options)
    return Described(title=change.title, places=lines, gives_up=change.gives_up, redraws=change.redraws)
