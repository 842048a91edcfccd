"""Chooses how a recorded job grows, and the rank that stands for it."""

from collections.abc import Sequence

from syncscope.analysis.job.joint import JointReplay
from syncscope.analysis.study import Study
from syncscope.analysis.world_size import Growth
from syncscope.analysis.world_size.groups import GroupGrowth
from syncscope.analysis.world_size.links import OtherLink
from syncscope.analysis.world_size.stages import StageGrowth
from syncscope.errors import SyncscopeError
from syncscope.findings.job import Job
from syncscope.replay.costs import Edit


def pace_setter(job: Job | None) -> int:
    """The index of the trace that waits least for the others. Its collectives are nearly all transfer."""
    if job is None:
        return 0
    ranks = [each for each in job.ranks if each.activity] or job.ranks
    return min(ranks, key=lambda rank: sum(step.waiting_ms for step in rank.steps[-3:])).trace


def growth_of(
    job: Job | None, joint: JointReplay | None, study: Study, link: OtherLink, fixed: Sequence[str], edit: Edit | None
) -> Growth:
    if job is None or not job.stages or len(job.stages[0].ranks) > 1:
        if unknown := [key for key in fixed if key not in study.diagnoses]:
            raise SyncscopeError(
                f"finding {unknown[0]} is not that of every rank, so it cannot be combined with --ranks"
            )
        return GroupGrowth(study, link, fixed, edit)
    if joint is None:
        raise SyncscopeError(
            "the stages of this pipeline cannot be replayed together, so other sizes cannot be predicted"
        )
    if fixed or edit:
        raise SyncscopeError("for a pipeline, ask about other sizes and about other changes one at a time")
    return StageGrowth(job, joint, next(each for each in job.parallelism if each.strategy == "pipeline"), link)
