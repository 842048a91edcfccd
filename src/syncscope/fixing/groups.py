"""Which edits are timed together."""

from syncscope.findings.report import PlanStep
from syncscope.fixing.changes import Edit

_MEASURABLE = 1.15  # Processes differ by so much, so a smaller gain takes many rounds to show.


def in_groups(edits: list[Edit], plan: list[PlanStep]) -> list[list[Edit]]:
    """The plan's steps in order, each joined to the next until its gain could be measured; then all the rest.

    An edit that draws other random numbers is judged loosely, and so is tried alone, where it can hide nothing.
    """
    groups: list[list[Edit]] = []
    pending, group = list(edits), list[Edit]()
    gain = before = 1.0

    def close() -> None:
        exact = [edit for edit in group if not edit.redraws]
        groups.extend(filter(None, [exact, *([edit] for edit in group if edit.redraws)]))
        group.clear()

    for stage in plan:
        own = [edit for edit in pending if edit.findings[0].id in stage.findings and not edit.is_guess]
        pending = [edit for edit in pending if edit not in own]
        group += own
        gain, before = gain * (stage.cumulative_speedup / before if own else 1), stage.cumulative_speedup
        if gain >= _MEASURABLE:
            close()
            gain = 1
    group += pending
    close()
    return groups


def second_try(carried: list[Edit], group: list[Edit]) -> list[Edit]:
    """What is left to time if these gain nothing together: the edits that cost nothing, unless they have been timed."""
    free = [edit for edit in carried + group if not edit.may_cost]
    return [] if free in (carried, carried + group) else free
