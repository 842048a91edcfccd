"""One profiling cycle of a job: its ranks, matched through their collectives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from syncscope.analysis.job.digest import Digest
from syncscope.analysis.job.joint import JointReplay, join_ranks
from syncscope.analysis.job.matching import Matched, match_collectives
from syncscope.analysis.job.own_findings import JobFinding
from syncscope.analysis.job.stages import BUBBLE_ID, HEAVY_STAGE_ID, Pipeline, find_pipeline
from syncscope.analysis.job.stragglers import STRAGGLER_ID, diagnose_lateness, find_stragglers, steady_steps
from syncscope.findings.job import RankStep


@dataclass(frozen=True)
class Cycle:
    ranks: list[Matched]
    steps: list[list[RankStep]]
    late: list[int]  # Positions in `ranks`. A heavy stage is not among them.
    pipeline: Pipeline | None

    @classmethod
    def of(cls, digests: Sequence[Digest]) -> "Cycle":
        ranks = match_collectives(digests)
        steps = [rank.steps for rank in ranks]
        late, pipeline = find_stragglers(ranks, steps), find_pipeline(ranks, steps)
        if pipeline:
            late = [at for at in late if not pipeline.is_heavy(at)]
        elif any(len(digest.mail.collective) for digest in digests):
            # With a stage missing, one that has more layers would pass for a slow GPU.
            late = []
        return cls(ranks, steps, late, pipeline)

    @cached_property
    def lateness(self) -> JobFinding | None:
        return diagnose_lateness(self.ranks, self.steps, self.late) if self.late else None

    @cached_property
    def _bubble(self) -> tuple[JobFinding, tuple[float, float, float]] | None:
        """A late rank makes the busiest stage wait too."""
        return self.pipeline.bubble() if self.pipeline and not self.late else None

    @cached_property
    def findings(self) -> dict[str, JobFinding]:
        """By id, those that no single rank has."""
        heavy = self.pipeline.heavy_stage() if self.pipeline and self.pipeline.is_uneven else None
        return {each.id: each for each in (self.lateness, heavy, self._bubble and self._bubble[0]) if each}

    def joined(self) -> JointReplay | None:
        if self.pipeline:
            joint = join_ranks(self.ranks, {HEAVY_STAGE_ID: self.pipeline.evened})
            return replace(joint, factors={BUBBLE_ID: self._bubble[1]}) if joint and self._bubble else joint
        joint = join_ranks(self.ranks)
        others = [rank for at, rank in enumerate(self.ranks) if at not in self.late]
        if joint and self.late and (punctual := join_ranks(others)):
            return replace(joint, on_time=(STRAGGLER_ID, punctual))
        return joint

    @cached_property
    def has_meetings(self) -> bool:
        return any((rank.meeting >= 0).any() for rank in self.ranks)

    @property
    def takes_turns(self) -> bool:
        """Communication is mostly waiting, but not for any one rank."""
        is_staged = any(rank.neighbours for rank in self.ranks)
        return not self.late and not is_staged and self.mean_ms("waiting_ms") > self.mean_ms("exposed_ms")

    def mean_ms(self, part: str) -> float:
        """Over all ranks' steady steps."""
        return fmean(getattr(step, part) for step in self._steady_steps)

    @cached_property
    def in_collectives_ms(self) -> tuple[float, float]:
        """A mean step's exposed time outside a pipeline's messages: moving data, and waiting."""
        in_messages = [rank.in_messages_ms() for rank in self.ranks if len(rank.digest.mail.collective)]
        moving, waiting = (sum(each[part] for each in in_messages) / len(self.ranks) for part in (0, 1))
        return max(self.mean_ms("exposed_ms") - moving, 0), max(self.mean_ms("waiting_ms") - waiting, 0)

    @cached_property
    def _steady_steps(self) -> list[RankStep]:
        pairs = zip(self.ranks, self.steps, strict=True)
        return [step for rank, steps in pairs for step in steady_steps(rank.digest, steps).values()]
