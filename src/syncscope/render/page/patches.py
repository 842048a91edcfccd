"""The patches that the page offers: one for each edit, and one for each set that the reader is likely to tick."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, combinations

from syncscope.analysis import Analysis
from syncscope.findings.job import Job
from syncscope.findings.report import SuggestedEdit, TraceReport
from syncscope.render.edits import edit_caption, edits_of, fix_command, untimed_patch
from syncscope.render.page.words import Json
from syncscope.view.entries import entries_of

_ANY_SET_AMONG = 6


def patches_of(analysis: Analysis) -> Json | None:
    """Edits have numbers, and a set's key joins them with dots. A set whose edits clash has no patch."""
    trace = analysis.report.traces[0]
    whole = analysis.report.job or trace
    owners = {each.id: each for entry in entries_of(whole) for each in entry.findings if each.edits}
    edits = edits_of(owners.values())
    if not edits:
        return None
    fixed = [{owner.id, *edit.findings} for owner in owners.values() for edit in owner.edits]

    def patch(chosen: Sequence[SuggestedEdit], diff: str | None) -> Json | None:
        command = fix_command(trace, chosen)
        return {"text": untimed_patch(diff, command), "command": command} if diff else None

    sets = {str(number): patch([edit], edit.patch) for number, edit in enumerate(edits)}
    for numbers in dict.fromkeys(_likely_sets(whole, fixed)):
        if len(numbers) > 1 and analysis.patch_of:
            chosen = [edits[number] for number in numbers]
            sets[".".join(map(str, numbers))] = patch(chosen, analysis.patch_of(chosen))
    return {
        "edits": [
            {"caption": edit_caption(edit), "findings": sorted(ids)} for edit, ids in zip(edits, fixed, strict=True)
        ],
        "sets": sets,
        "lacks_arguments": not trace.command,
    }


def _likely_sets(whole: TraceReport | Job, fixed: Sequence[set[str]]) -> Iterator[tuple[int, ...]]:
    def edits_for(findings: Sequence[str]) -> tuple[int, ...]:
        return tuple(number for number, ids in enumerate(fixed) if ids.intersection(findings))

    tickable = [entry.ids for entry in entries_of(whole) if entry.can_tick and edits_for(entry.ids)]
    first = tickable[:_ANY_SET_AMONG]
    subsets = (each for size in range(2, len(first) + 1) for each in combinations(first, size))
    yield from (edits_for(list(chain(*each))) for each in (*zip(tickable), *subsets, tickable))
    yield from map(edits_for, accumulate(step.findings for step in getattr(whole, "plan", ())))
