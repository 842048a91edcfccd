from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.communication import (
    ANY_LATE_RANK,
    LEAST_SHARE,
    UNLESS_LATE,
    Communication,
    costly_communication,
    subject,
)
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.findings.parallel import DATA_PARALLEL, Split
from syncscope.findings.units import ms
from syncscope.fixes.manual import devices
from syncscope.fixes.manual.parallel import replicated, sharded, zero
from syncscope.fixes.recipe import Recipe
from syncscope.read.decoding.collectives import Operation
from syncscope.replay.costs import Factors
from syncscope.trace import Mask

_IN_BF16 = {"ddp": replicated.COMPRESS, "fsdp2": sharded.FSDP2_BF16, "fsdp1": sharded.FSDP1_BF16}
_HYBRID = {"fsdp2": sharded.FSDP2_HYBRID, "fsdp1": sharded.FSDP1_HYBRID, "zero3": zero.ZERO_HYBRID}
_MOST_GPUS_IN_A_MACHINE = 8
_Remedy = tuple[Recipe, str, Factors | None]  # With the verdict's words, and the factors on the collectives' time


class ExposedCommunication(TraceRule):
    """A collective costs no time while it overlaps with computation. This rule counts the time in which only a
    collective runs. It covers data parallelism, and collectives whose purpose the trace does not show. One rank's trace
    cannot separate moving data from waiting for a late rank. For that, analyze the folder with all ranks.

    The fix depends on the strategy: send 16 bits in place of 32, keep the shards inside a machine, or compute more for
    each exchange. gloo moves GPU tensors through the host, so NCCL is much faster.
    """

    name = "exposed-communication"
    title = "The step waits for communication"
    category = "communication"
    recipes = (*_IN_BF16.values(), replicated.LARGER_BATCH, *_HYBRID.values())
    bound = "communication"
    comes_last = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        found = costly_communication(context)
        if not found or found.share(which := ~found.parallelism.serving("tensor", "pipeline")) < LEAST_SHARE:
            return
        serving = found.parallelism.serving
        splits = filter(None, (found.split(each) for each in DATA_PARALLEL if each != "replicas"))
        split = max(splits, key=lambda each: found.share(serving(each.strategy)), default=None)
        if split and 2 * found.share(serving(*DATA_PARALLEL)) > found.share(which):
            which = serving(split.strategy, "replicas")
            sharing = "gradients" if split.strategy in ("ddp", "data") else "weights and gradients"
            cause = f"{subject(split.strategy)} exchanges the {sharing}. {found.cost_in_words(which, 'collective')}"
            exchanges = f"the exchange of {sharing}"
        else:
            if split:
                which = which & ~serving(*DATA_PARALLEL)
            split, exchanges = None, "collectives"
            cause = f"{_chief_operation(found, which)} {found.cost_in_words(which, 'collective')}"
        evidence = found.evidence(which)
        if (hidden_ms := evidence["communication_ms"] - evidence["exposed_ms"]) > evidence["exposed_ms"] / 100:
            cause += f" Another {ms(hidden_ms)} is hidden behind computation."
        cause += ANY_LATE_RANK
        recipe, action, factors = _remedy(found, split, which)
        problem = f"The GPU waits for {exchanges} for {found.share(which):.0%} of the step{UNLESS_LATE}"
        advice = Advice(cause, recipe(), evidence, problem=problem, action=action)
        yield found.diagnosis(self, advice, which, [(which, factors)] if factors else [])


def _chief_operation(found: Communication, which: Mask) -> str:
    time = np.bincount(found.parallelism.exchanges.operation[which], found.duration[which])
    if (operation := Operation(int(time.argmax()))) == Operation.ALL_TO_ALL:
        return "Most of the time goes to all-to-alls, as with experts or with embedding tables on several ranks."
    name = "other collective" if operation == Operation.OTHER else operation.name.lower().replace("_", "-")
    return f"Most of the time goes to {name}s whose purpose the trace does not show."


def _remedy(found: Communication, split: Split | None, which: Mask) -> _Remedy:
    if (found.context.collectives.work[which] < 0).all():
        return replicated.USE_NCCL, "use NCCL in place of gloo", None
    if not found.trains and found.parallelism.passes.layers.size:
        return devices.EXCHANGE_LESS_IN_INFERENCE, "split the model over fewer GPUs", None
    if split is None:
        return replicated.CHECK_THE_LINK, "check the link", None
    if split.strategy in _IN_BF16 and (found.parallelism.exchanges.element_bytes[which & found.steady] == 4).all():
        half = found.mean_factor(which, found.resized(which, of_bytes=0.5))
        # The casts take time of their own.
        return _IN_BF16[split.strategy], "send them as bf16", Factors(half * 1.05, half * 1.3, half)
    if split.strategy in _HYBRID and (split.size or 0) > _MOST_GPUS_IN_A_MACHINE and not found.split("replicas"):
        return _HYBRID[split.strategy], "shard inside each machine", None
    return replicated.LARGER_BATCH, "double each rank's batch (the gain is for each sample)", Factors(0.5, 0.55, 0.5)
