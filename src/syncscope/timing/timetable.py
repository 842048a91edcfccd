"""The stretches that the runs take. The first runs work them out, and later ones take the same."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Stretch(NamedTuple):
    until: int | None  # None is the program's end.
    shorten: int | None = None  # From here on loaders are cut short, those under way after so many batches.


@dataclass
class Timetable:
    opening: Stretch | None = None  # Observed, and the warm-up
    warm_until: int = 0  # The same step, unless the program is too short for that
    turns: list[int] = field(default_factory=list)  # Timed, one run at a time: the last step of each
    rare: list[Stretch] | None = None  # Observed again, to reach what happens seldom
    times_whole_runs: bool = False

    @property
    def timed(self) -> range:
        return range(self.warm_until + 1, (self.turns[-1] if self.turns else 0) + 1)


def can_shorten(passes: list[list[dict[str, int]]]) -> int | None:
    """After how many batches, given each run's passes. None if the runs are not at the same place in their data."""
    places = [sorted((each["length"], each["taken"]) for each in run) for run in passes]
    if any(each != places[0] for each in places):
        return None
    return max((each["handed"] for run in passes for each in run), default=0) + 1
