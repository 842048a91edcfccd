from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from syncscope.diagnosis.communication import Communication, costly_communication, subject
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.parallel import Strategy
from syncscope.findings.units import ms
from syncscope.fixes.manual.parallel import replicated, sharded, zero
from syncscope.fixes.recipe import Fix
from syncscope.graph.arrays import changes, distinct, run_ends
from syncscope.replay.costs import Factors
from syncscope.trace import NS_PER_MS, Mask, Role

# Of the time that could be hidden. In four pieces, the first or the last still has nothing beside it.
_PIECES = 4
_HIDDEN = Factors(1 - 1 / _PIECES, 0.2, 0.95)
_LEAST_SHARE = 0.03
_HARDLY_OVERLAPPED = 0.25
# DDP closes a bucket once it is over the cap, so a far larger one ends in one large parameter.
_OVERSIZED, _DEFAULT_CAP_BYTES = 2, 25 * 2**20


class _Miss(Struct, frozen=True):
    which: Mask
    problem: str
    action: str
    fix: Fix


class MissedOverlap(TraceRule):
    """A collective costs no time while it overlaps with computation. Gradients can be sent during the backward pass,
    and the next block's weights can arrive while this block runs. That needs small messages. One large bucket is ready
    only when the pass has ended. One large shard must arrive before the pass starts.

    This rule counts the collectives that the GPU waits for, if the same pass has computation that they could overlap
    with.
    """

    name = "missed-overlap"
    title = "Communication does not overlap with computation"
    category = "communication"
    recipes = (
        *(replicated.SMALLER_BUCKETS, replicated.OVERLAP_WITH_DDP, sharded.FSDP2_BY_BLOCK, sharded.FSDP2_PREFETCH),
        *(sharded.FSDP1_BY_BLOCK, sharded.FSDP1_PREFETCH, zero.ZERO_OVERLAP, zero.ZERO_PREFETCH),
    )
    shown = Shown.IF_IT_PAYS
    bound = "communication"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        found = costly_communication(context)
        split = found and found.split("ddp", "data", "zero", "fsdp2", "fsdp1", "zero3")
        # gloo's own copies keep it from overlapping.
        if not found or not split or not found.trains or (context.collectives.work < 0).all():
            return
        if (miss := _find_miss(found, split.strategy)) is None:
            return
        ahead = miss.which & found.gathers(split.strategy) & ~found.parallelism.in_backward
        parts = [
            (ahead, _hideable_ns(found, ahead, False)),
            (rest := miss.which & ~ahead, _hideable_ns(found, rest, True)),
        ]
        hideable = sum(time for _, time in parts)
        if hideable < _LEAST_SHARE * context.graph.steady_on_gpu.total:
            return
        free_ms = hideable / len(context.graph.steps.steady) / NS_PER_MS
        cause = (
            f"{miss.problem}. {found.cost_in_words(miss.which, 'collective')} Up to {ms(free_ms)} of that could "
            "overlap with computation."
        )
        evidence = found.evidence(miss.which) | {"hideable_ms": free_ms}
        factors = [
            (which, Factors(*(1 - share * time / found.duration[which & found.steady].sum() for share in _HIDDEN)))
            for which, time in parts
            if time
        ]
        advice = Advice(cause, miss.fix, evidence, problem=miss.problem, action=miss.action)
        yield found.diagnosis(self, advice, miss.which, factors)


def _find_miss(found: Communication, strategy: Strategy) -> _Miss | None:
    reductions, gathers = found.reductions(strategy), found.gathers(strategy)
    if not (reductions & found.steady).any():
        return None
    if strategy == "ddp":
        return _last_bucket(found, reductions)
    if strategy in ("fsdp2", "fsdp1") and changes(found.pass_number[reductions]).all():
        fix = sharded.FSDP2_BY_BLOCK() if strategy == "fsdp2" else sharded.FSDP1_BY_BLOCK()
        problem = f"{subject(strategy)} gathers and reduces the whole model in one piece"
        return _Miss(reductions | gathers, problem, "shard it block by block", fix)
    if strategy in ("data", "zero"):
        fix = replicated.OVERLAP_WITH_DDP() if strategy == "data" else zero.ZERO_OVERLAP()
        problem = f"{subject(strategy)} reduces the gradients with no overlap"
        miss = _Miss(reductions, problem, "overlap that with the backward pass", fix)
    else:
        recipe = {"fsdp2": sharded.FSDP2_PREFETCH, "fsdp1": sharded.FSDP1_PREFETCH}.get(strategy, zero.ZERO_PREFETCH)
        problem = f"{subject(strategy)} gathers each block's weights only when the block is about to run"
        miss = _Miss(gathers, problem, "prefetch them", recipe())
    return miss if miss.which.any() and not _overlaps(found, miss.which) else None


def _last_bucket(found: Communication, reductions: Mask) -> _Miss | None:
    rows, last = np.flatnonzero(reductions), np.zeros(len(reductions), dtype=bool)
    last[rows[run_ends(changes(found.pass_number[rows]))]] = True
    earlier, nbytes = reductions & ~last, found.parallelism.exchanges.nbytes
    size = int(nbytes[last].max())
    if earlier.any():
        # Buckets that all come too late have another cause, such as a backward pass that is compiled in one piece.
        is_one_parameter = size > _OVERSIZED * max(nbytes[earlier].max(), _DEFAULT_CAP_BYTES)
        if is_one_parameter or not _overlaps(found, earlier):
            return None
    megabytes = max(round((size if size > 0 else _DEFAULT_CAP_BYTES) / 2**20 / _PIECES), 1)
    problem = (
        f"DDP's {'last' if earlier.any() else 'only'} bucket of gradients is sent after the backward pass has ended"
    )
    return _Miss(last, problem, "use smaller buckets", replicated.SMALLER_BUCKETS(megabytes=str(megabytes)))


def _overlaps(found: Communication, which: Mask) -> bool:
    """Whether they hide a fair part of what they could."""
    running = found.running(which) & found.context.graph.steady_on_gpu
    hidden = (running - found.exposed).total
    more = _hideable_ns(found, which, True)
    return hidden > _HARDLY_OVERLAPPED * (hidden + more)


def _hideable_ns(found: Communication, which: Mask, in_backward: bool) -> int:
    """In the steady steps: the less of their exposed time, and of their passes' computation with the link idle."""
    graph, passes = found.context.graph, found.parallelism.passes
    work, which = graph.work, which & found.steady
    in_passes = passes.backward.holds(work.launched) if in_backward else passes.in_forward(work.launched)
    in_passes &= np.isin(passes.number(work.launched), distinct(found.pass_number[which]), kind="table")
    computing = work.spans(np.flatnonzero(in_passes & (graph.trace.role[work.event] != Role.COLLECTIVE)))
    return min(found.exposed_in(which).total, (computing - found.context.collectives.running).total)
