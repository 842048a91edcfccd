"""The stages of a pipeline: their order, their work, the one that holds up the rest, and the bubble."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from syncscope.analysis.job.matching import Matched
from syncscope.analysis.job.messages import find_peers
from syncscope.analysis.job.own_findings import JobFinding
from syncscope.analysis.job.stragglers import steady_steps
from syncscope.diagnosis.communication import LEAST_SHARE
from syncscope.diagnosis.finding_ids import Signature
from syncscope.diagnosis.split_work import in_proportion
from syncscope.findings.job import RankStep, Stage
from syncscope.findings.report import Bound
from syncscope.findings.units import ms, rank_list
from syncscope.fixes.manual.parallel import pipeline as fixes
from syncscope.rules.parallel.heavy_stage import HeavyStage
from syncscope.rules.parallel.pipeline_bubble import PipelineBubble
from syncscope.trace import NS_PER_MS

HEAVY_STAGE_ID, BUBBLE_ID = Signature(HeavyStage.name).stem, Signature(PipelineBubble.name).stem

_HEAVY = 1.1  # A stage's work over the mean
_LEAST_MATCHED = 0.8
_LARGE_BUBBLE = 0.25


@dataclass(frozen=True)
class Pipeline:
    stages: list[Stage]
    stage_of: list[int]  # By position in the cycle
    step_ms: float  # As recorded
    steps: int

    @property
    def heaviest(self) -> Stage:
        return max(self.stages, key=load_ms)

    @property
    def mean_load_ms(self) -> float:
        return fmean(map(load_ms, self.stages))

    @property
    def is_uneven(self) -> bool:
        return load_ms(self.heaviest) > _HEAVY * self.mean_load_ms

    def is_heavy(self, position: int) -> bool:
        return load_ms(self.stages[self.stage_of[position]]) > _HEAVY * self.mean_load_ms

    @property
    def evened(self) -> list[float]:
        """By position: the factor on a rank's layers that makes all stages equal."""
        return [self.mean_load_ms / load_ms(self.stages[stage]) for stage in self.stage_of]

    def heavy_stage(self) -> JobFinding:
        heavy, mean = self.heaviest, self.mean_load_ms
        others = [each for each in self.stages if each is not heavy]
        name, waited = f"Stage {heavy.number}", fmean(each.waiting_ms for each in others)
        if heavy.ranks != [heavy.number]:
            name += f" (rank{'s' * (len(heavy.ranks) > 1)} {rank_list(heavy.ranks)})"
        on_host = heavy.host_ms > heavy.compute_ms
        bound: Bound = "host" if on_host else "gpu"
        rest = "the other" if len(others) == 1 else "the others"
        problem = f"{name} of the pipeline has {load_ms(heavy) / fmean(map(load_ms, others)):.1f}x the work of {rest}"
        cause = (
            f"{name} {'launches' if on_host else 'computes'} for {ms(load_ms(heavy))} a step. Equal stages would take "
            f"{ms(mean)} each. {rest.capitalize()} wait{'s' * (len(others) == 1)} for {ms(waited)} a step."
        )
        moves = f" Move about {1 - mean / load_ms(heavy):.0%} of stage {heavy.number}'s work to {rest}."
        return JobFinding(
            rule=HeavyStage(),
            headline=f"{problem}: balance the stages",
            cause=cause,
            fix=fixes.EVEN_STAGES(moves=moves),
            ranks=heavy.ranks,
            steps=self.steps,
            lost_ms=waited,
            evidence={"stage": heavy.number, "work_ms": load_ms(heavy), "even_ms": mean, "others_wait_ms": waited},
            bound=bound,
            own_bound=bound,
        )

    def bubble(self) -> tuple[JobFinding, tuple[float, float, float]] | None:
        """With the factors on the step that its fix brings: likely, worst and best.

        The replay scales with the micro-batches' size, but for the busiest stage's work, which stays.
        """
        heavy, step = self.heaviest, self.step_ms
        if (share := heavy.waiting_ms / step) < LEAST_SHARE:
            return None
        host_ms = max(each.host_ms for each in self.stages)
        # Each further micro-batch has all the launches of the others.
        after = {times: max(step - heavy.waiting_ms * (1 - 1 / times), host_ms * times) for times in (2, 4)}
        times = 4 if share > _LARGE_BUBBLE and after[4] < after[2] else 2
        slower_ms = heavy.compute_ms * (in_proportion(1 / times).worst * times - 1)
        problem = f"Even the pipeline's busiest stage waits for {share:.0%} of the step, while it fills and drains"
        cause = f"Stage {heavy.number} has the most work, and still waits for {ms(heavy.waiting_ms)} a step."
        if after[times] >= step:
            cause += f" The host needs {ms(host_ms)} for a step's launches, so it could not keep up with more of them."
        finding = JobFinding(
            rule=PipelineBubble(),
            headline=f"{problem}: use more micro-batches",
            cause=cause,
            fix=fixes.MORE_MICRO_BATCHES(times="twice" if times == 2 else "four times"),
            ranks=sorted(rank for each in self.stages for rank in each.ranks),
            steps=self.steps,
            lost_ms=heavy.waiting_ms,
            evidence={"bubble_ms": heavy.waiting_ms, "bubble_share": share},
            bound="communication",
            own_bound="communication",
        )
        return finding, (after[times] / step, (after[times] + slower_ms) / step, after[times] / step)


def load_ms(stage: Stage) -> float:
    return max(stage.compute_ms, stage.host_ms, 1e-6)


def find_pipeline(ranks: Sequence[Matched], steps: Sequence[Sequence[RankStep]]) -> Pipeline | None:
    """None unless every stage is there."""
    for rank in ranks:
        mail = rank.digest.mail
        if not rank.neighbours:
            return None
        if (rank.meeting[mail.collective[mail.is_steady]] >= 0).sum() < _LEAST_MATCHED * mail.is_steady.sum():
            return None
    chains = _chains(ranks)
    if len({len(chain) for chain in chains}) > 1:
        return None
    steady = [list(steady_steps(rank.digest, own).values()) for rank, own in zip(ranks, steps, strict=True)]
    stages, stage_of = [], [0] * len(ranks)
    for number, members in enumerate(zip(*chains, strict=True)):
        digests = [ranks[at].digest for at in members]
        # The median leaves one slow GPU among the replicas to the search for stragglers.
        stage = Stage(
            number=number,
            ranks=sorted(each.rank for each in digests),
            compute_ms=round(median(each.compute_ns for each in digests) / NS_PER_MS, 6),
            host_ms=round(median(each.passes_host_ms for each in digests), 6),
            moving_ms=round(fmean(ranks[at].in_messages_ms()[0] for at in members), 6),
            waiting_ms=round(fmean(step.waiting_ms for at in members for step in steady[at]), 6),
        )
        stages.append(stage)
        for at in members:
            stage_of[at] = number
    return Pipeline(stages, stage_of, fmean(step.duration_ms for own in steady for step in own), len(steady[0]))


def _chains(ranks: Sequence[Matched]) -> list[list[int]]:
    """The ranks of each pipeline, in order. The clocks are too rough to tell it, so it comes from the messages.

    The first stage sends before it receives, and each stage's first send in a step goes to the next.
    """
    digests = [rank.digest for rank in ranks]
    step = max(set.intersection(*({*each.step_numbers} for each in digests)), default=0)
    position = {each.rank: at for at, each in enumerate(digests)}
    receives_first, following = [], []
    for digest, peers in zip(digests, find_peers(digests), strict=True):
        is_send, peers = digest.mail.is_send[digest.mail.step == step], peers[digest.mail.step == step]
        receives_first.append(int(is_send.argmax()) if is_send.any() else len(is_send))
        following.append([position[peer] for peer in peers[is_send][:1].tolist() if peer in position])

    chains, seen = [], set()
    for start in sorted(range(len(ranks)), key=receives_first.__getitem__):
        if start not in seen:
            chain = [start]
            for at in chain:
                chain += [other for other in following[at] if other not in chain]
            for at in chain:  # Stages that branch off
                chain += [other for other in ranks[at].neighbours if other not in chain]
            seen.update(chain)
            chains.append(chain)
    return chains
