"""More or fewer stages in a pipeline.

With p even stages that each take S for m micro-batches, a step takes S * (1 + (p - 1) / m). The replay with even stages
gives that step, and so m.
"""

from statistics import fmean

from syncscope.analysis.job.joint import JointReplay
from syncscope.analysis.job.stages import HEAVY_STAGE_ID, load_ms
from syncscope.analysis.prediction import to_ms
from syncscope.analysis.world_size.links import NO_SIZES, OtherLink
from syncscope.errors import SyncscopeError
from syncscope.findings.job import Job
from syncscope.findings.parallel import Split, Strategy
from syncscope.replay.costs import Factors
from syncscope.replay.network import Network
from syncscope.trace import NS_PER_MS

_UNEVEN = 1.25  # The heaviest stage over the mean, where whole layers do not divide well


class StageGrowth:
    def __init__(self, job: Job, joint: JointReplay, split: Split, link: OtherLink) -> None:
        self.world_size, self.unit = len(job.stages), 1
        self.strategy: Strategy = "pipeline"
        self.step_ms, even_ms = (to_ms(each) for each in joint.steps_ns([(), (HEAVY_STAGE_ID,)]))
        self._load_ms = fmean(map(load_ms, job.stages))
        # The first stage has one neighbour, and its figures are those of the job's split.
        moving_ms = max(job.stages[0].moving_ms, 1e-6)
        if link != OtherLink() and not split.bytes_per_step:
            raise SyncscopeError(NO_SIZES)
        self.measured = Network((split.bytes_per_step or 0) / (moving_ms * NS_PER_MS), 0, latency_is_measured=False)
        busy_ms = self._busy_ms(self.world_size, self._load_ms, moving_ms)
        self._micro_batches = (self.world_size - 1) * busy_ms / max(even_ms - busy_ms, 1e-3 * busy_ms)
        self._to_one_neighbour_ms = moving_ms * (self.measured.gb_per_s / link.gb_per_s if link.gb_per_s else 1)
        self._to_one_neighbour_ms += split.exchanges_per_step * (link.latency_us or 0) / 1000
        self.assumptions = [
            "The new ranks become further stages, and the model has enough layers to give them equal work. The range "
            "allows for one that has a quarter more.",
            f"The bubble is that of {self._micro_batches:.2g} micro-batches. With the same batch for each rank, their "
            "number grows with the stages.",
            f"The messages to one neighbour take {self._to_one_neighbour_ms:.3g} ms a step, wherever the model is cut.",
        ]

    @staticmethod
    def _busy_ms(stages: int, load: float, to_one_neighbour: float) -> float:
        return load + min(stages - 1, 2) * to_one_neighbour

    def steps_ms(self, ranks: int, keeps_rank_batch: bool, with_range: bool) -> Factors:
        batch = ranks / self.world_size if keeps_rank_batch else 1
        load = self._load_ms * self.world_size / ranks * batch
        with_bubble = 1 + (ranks - 1) / (self._micro_batches * batch)
        likely, worst = (
            self._busy_ms(ranks, load * each, self._to_one_neighbour_ms * batch) * with_bubble for each in (1, _UNEVEN)
        )
        return Factors(likely, worst, likely)
