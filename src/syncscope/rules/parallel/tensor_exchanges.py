from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.communication import LEAST_SHARE, UNLESS_LATE, Communication, costly_communication
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.kernel_time import kernel_ms
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.diagnosis.split_work import with_larger_shards
from syncscope.findings.parallel import DATA_PARALLEL
from syncscope.findings.units import ms
from syncscope.fixes.manual.parallel import tensor
from syncscope.replay.costs import Factors

# A change of the layout must save this much more than it adds.
_CLEARLY = 1.2


class TensorExchanges(TraceRule):
    """Tensor parallelism splits each layer's weights over a group, and exchanges the activations after each block. The
    next layer needs the result, so the GPU waits. A larger group does less work between the exchanges, and sends no
    less. A larger batch does not help, since the activations grow with it.

    Use the smallest group that the model fits in, and keep it on NVLink.
    """

    name = "tensor-exchanges"
    title = "Tensor parallelism communicates too much for the work that it does"
    category = "communication"
    recipes = (tensor.SMALLER_GROUP, tensor.SEQUENCE_PARALLEL)
    bound = "communication"
    comes_last = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        found = costly_communication(context)
        split = found and found.split("tensor")
        if not found or not split or found.share(which := found.parallelism.serving("tensor")) < LEAST_SHARE:
            return
        ranks = split.size or 0
        growth = next((each for each in range(2, ranks + 1) if ranks % each == 0), 0)
        work = with_larger_shards(context, growth or 1)
        compute_ms = sum(kernel_ms(context, rows) for rows, _ in work)
        evidence = found.evidence(which) | {"compute_ms": compute_ms}
        problem = f"The GPU waits for tensor parallelism's exchanges for {found.share(which):.0%} of the step"
        problem += UNLESS_LATE
        cause = (
            f"Tensor parallelism exchanges activations between the layers. {found.cost_in_words(which, 'collective')} "
            f"It computes for {ms(compute_ms)}."
        )
        if growth:
            smaller = ranks // growth
            instead = f"Split each layer over {smaller} ranks, not {ranks}."
            instead = instead if smaller > 1 else "Do not use tensor parallelism."
            action = f"split the layers over {smaller} ranks" if smaller > 1 else "do without it if the model fits"
            if replicas := _as_replicas(found, growth):
                advice = Advice(cause, tensor.MORE_REPLICAS(instead=instead), evidence, problem=problem, action=action)
                yield found.diagnosis(self, advice, which, replicas)
                return
            factor = found.mean_factor(which, found.resized(which, of_ranks=1 / growth))
            added_ms = sum(kernel_ms(context, rows) * (factors.likely - 1) for rows, factors in work)
            if evidence["exposed_ms"] * (1 - factor) > _CLEARLY * added_ms:
                advice = Advice(cause, tensor.SMALLER_GROUP(instead=instead), evidence, problem=problem, action=action)
                yield found.diagnosis(self, advice, which, [(which, _roughly(factor))], work)
                return
        # Sequence parallelism shows as gathers beside the reductions.
        fix = tensor.SEQUENCE_PARALLEL(sequence="") if found.gathers("tensor").any() else tensor.SEQUENCE_PARALLEL()
        advice = Advice(cause, fix, evidence, problem=problem, action="use a smaller group, or overlap them")
        yield found.diagnosis(self, advice, which)


def _roughly(factor: float) -> Factors:
    return Factors(factor, factor * 1.25, factor * 0.85)


def _as_replicas(found: Communication, growth: int) -> list[tuple[np.ndarray, Factors]]:
    """With the same GPUs and batch, each rank computes as much as before. Empty if that gains nothing or is unknown.

    A training job with no data parallelism does not show how large its gradients are.
    """
    activations, data = found.parallelism.serving("tensor"), found.parallelism.serving(*DATA_PARALLEL)
    if found.trains and not data.any():
        return []
    factors = [(activations, found.mean_factor(activations, found.resized(activations, 1 / growth, 1 / growth)))]
    if data.any():
        factors.append((data, found.mean_factor(data, found.resized(data, growth, growth))))
    saved, *added = (abs(1 - factor) * found.duration[which & found.steady].sum() for which, factor in factors)
    return [(which, _roughly(factor)) for which, factor in factors] if saved > _CLEARLY * sum(added) else []
