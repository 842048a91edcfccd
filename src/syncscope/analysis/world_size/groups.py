"""More or fewer ranks in a group that exchanges through collectives. One rank's replay stands for all of them."""

from collections.abc import Sequence

import numpy as np

from syncscope.analysis.prediction import to_ms
from syncscope.analysis.study import Study
from syncscope.analysis.world_size.links import NO_SIZES, OtherLink
from syncscope.diagnosis.communication import LEAST_SHARE, find_communication
from syncscope.diagnosis.split_work import computing, in_proportion, with_larger_shards
from syncscope.errors import FileError
from syncscope.findings.parallel import DATA_PARALLEL, NAMES
from syncscope.replay.costs import Edit, Estimate, Factors
from syncscope.trace import Ints

# On a collective's time in a group of another size, where NCCL may choose another algorithm
_OTHER_GROUP = Factors(1, 1.3, 0.85)
_WHOLE_OPTIMIZER = ("ddp", "data", "replicas", "tensor")


class GroupGrowth:
    """Data parallelism takes the new ranks, or else tensor parallelism."""

    def __init__(self, study: Study, link: OtherLink, fixed: Sequence[str], edit: Edit | None) -> None:
        source, found = study.trace.source, find_communication(study.context)
        if found is None or study.trace.world_size == 1:
            raise FileError(
                source, "it has no collectives, so the link's speed is unknown. Record the job on two ranks or more."
            )
        if study.predictions is None:
            raise FileError(source, f"it cannot be replayed. {study.report.verdict.summary}")
        # Hybrid sharding grows by its replicas.
        split = found.split("replicas") or found.split(*DATA_PARALLEL) or found.split("tensor")
        if split is None or not split.size or found.share(found.parallelism.serving("unknown")) >= LEAST_SHARE:
            alone = "one stage is not enough to predict a pipeline. Name the folder with every rank's trace."
            unknown = (
                "it does not show how the job is split, or over how many ranks, so other sizes cannot be predicted."
            )
            raise FileError(source, alone if found.split("pipeline") and not split else unknown)
        is_data_parallel = split.strategy not in ("replicas", "tensor")
        self._own = found.parallelism.serving(*(DATA_PARALLEL if is_data_parallel else [split.strategy]))
        if (measured := found.network(self._own)) is None:
            raise FileError(source, NO_SIZES)
        self._study, self._found, self._link = study, found, link.instead_of(measured)
        self._replay, self._fixed, self._edit = study.predictions.replay, study.remedies_of(fixed), edit or Edit()
        self.world_size = max(study.trace.world_size or 0, split.size)
        self.unit, self.strategy, self.measured = self.world_size // split.size, split.strategy, measured
        self.step_ms = to_ms(self._replay.baseline.step_ns)
        self.assumptions = [
            f"The new ranks go to {NAMES[split.strategy]}. The model still fits in memory.",
            *link.in_words(measured, self.world_size),
            "Each rank has a GPU and a host of its own. The host's work for a step stays the same, and so does a "
            "wait for a late rank.",
            "A kernel's time is proportional to its size. The range allows for small kernels that use the GPU less "
            "well, and for collectives that take 15% less or 30% more.",
        ]

    def steps_ms(self, ranks: int, keeps_rank_batch: bool, with_range: bool) -> Factors:
        found, growth = self._found, ranks / self.world_size
        if self.strategy == "tensor":
            work, of_bytes = self._split_layers(growth, keeps_rank_batch), growth if keeps_rank_batch else 1
            others = []
        else:
            batch, of_bytes = 1 if keeps_rank_batch else 1 / growth, 1
            work = self._split_batch(growth, batch)
            # Activations shrink with the batch, and so does a wait for another stage.
            others = [(np.flatnonzero(found.parallelism.serving("tensor", "pipeline")), in_proportion(batch))]
        factors = found.resized(self._own, of_bytes, growth, self._link)
        estimate = Estimate.of(work=work, collectives=others)
        edits, steps = (estimate.likely, estimate.worst, estimate.best), []
        for edit, doubt in zip(edits, _OTHER_GROUP[: 3 if with_range else 1], strict=False):
            own = Edit(collectives=[(np.flatnonzero(self._own), factors * (doubt if growth != 1 else 1))])
            steps.append(to_ms(self._replay.steps_ns([self._fixed], self._edit + edit + own)[0]))
        return Factors(*steps) if with_range else Factors(*steps * 3)

    def _split_batch(self, growth: float, batch: float) -> list[tuple[Ints, Factors]]:
        context = self._study.context
        rows = computing(context)
        updates = context.phases.spans["optimizer"].holds(context.graph.work.launched[rows])
        shard = 1 if self.strategy in _WHOLE_OPTIMIZER else 1 / growth
        return [(rows[~updates], in_proportion(batch)), (rows[updates], in_proportion(shard))]

    def _split_layers(self, growth: float, keeps_rank_batch: bool) -> list[tuple[Ints, Factors]]:
        work = with_larger_shards(self._study.context, 1 / growth)
        return (
            [(rows, Factors(*(each * growth for each in factors))) for rows, factors in work]
            if keeps_rank_batch
            else work
        )
