"""One profiling cycle of a job: its ranks, matched through their collectives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from syncscope.analysis.job.digest import Digest
from syncscope.analysis.job.matching import Matched, match_collectives
from syncscope.analysis.job.stragglers import Lateness, diagnose_lateness, find_stragglers, steady_steps
from syncscope.findings.job import RankStep


@dataclass(frozen=True)
class Cycle:
    ranks: list[Matched]
    steps: list[list[RankStep]]
    late: list[int]  # Positions in `ranks`

    @classmethod
    def of(cls, digests: Sequence[Digest]) -> "Cycle":
        ranks = match_collectives(digests)
        steps = [rank.steps for rank in ranks]
        return cls(ranks, steps, find_stragglers(ranks, steps))

    @cached_property
    def lateness(self) -> Lateness | None:
        return diagnose_lateness(self.ranks, self.steps, self.late) if self.late else None

    @property
    def has_meetings(self) -> bool:
        return any((rank.meeting >= 0).any() for rank in self.ranks)

    @property
    def takes_turns(self) -> bool:
        """Communication is mostly waiting, but not for any one rank."""
        return not self.late and self.mean_ms("waiting_ms") > self.mean_ms("exposed_ms")

    def mean_ms(self, part: str) -> float:
        """Over all ranks' steady steps."""
        pairs = zip(self.ranks, self.steps, strict=True)
        return fmean(getattr(step, part) for rank, steps in pairs for step in steady_steps(rank.digest, steps).values())
