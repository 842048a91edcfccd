"""The ranks of a job side by side, through one step."""

from collections.abc import Sequence

from syncscope.findings.job import Job
from syncscope.findings.units import ms
from syncscope.render.page.words import Json
from syncscope.render.sections.ranks import ON_ONE_CLOCK, clock_hint, role_of

# By the letters of a rank's activity: the page's colour, and the legend's words
_KINDS = {
    "f": ("kernel", "Forward"),
    "b": ("copy", "Backward"),
    "c": ("neutral", "Other GPU work"),
    "m": ("collective", "Moving data"),
    "w": ("wait", "Waiting for another rank"),
    ".": ("sunken", "GPU idle"),
}
_TICKS = 4
_DRAWN_AT_FIRST = 32  # In a larger job, the late ranks come first.


def one_clock(job: Job, names: Sequence[str]) -> Json | None:
    """`names` are by trace."""
    if job.clock is None:
        return None
    ranks = [each for each in job.ranks if each.activity]
    if len(ranks) > _DRAWN_AT_FIRST:
        ranks.sort(key=lambda each: each.rank not in job.straggler_ranks)
    used = {letter for each in ranks for letter in set(each.activity)}
    beside = " A thin line under a bar is overlapped communication." * any(map(str.isupper, used))
    return {
        "title": ON_ONE_CLOCK,
        "hint": clock_hint(job.clock) + beside,
        "duration_ms": job.clock.duration_ms,
        "drawn_at_first": _DRAWN_AT_FIRST,
        "ticks": [ms(job.clock.duration_ms * at / _TICKS) for at in range(_TICKS + 1)],
        "kinds": {letter: kind for letter, kind in _KINDS.items() if {letter, letter.upper()} & used},
        "ranks": [
            {"trace": each.trace, "name": names[each.trace], "role": role_of(job, each), "activity": each.activity}
            for each in ranks
        ],
    }
