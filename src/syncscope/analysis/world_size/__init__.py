"""Predicts a job's step and throughput on another number of ranks."""

from collections.abc import Sequence
from functools import cache
from typing import Protocol

from syncscope.errors import SyncscopeError
from syncscope.findings.parallel import Strategy
from syncscope.findings.units import counted
from syncscope.findings.world_size import AtSize, Forecast, WhatIfRanks
from syncscope.replay.costs import Factors
from syncscope.replay.network import Network

_MOST_RANKS = 1024  # In the search for where more stop paying
_PAYS = 1.2  # The least throughput for twice the ranks
_MODEL_DOUBT = 1.1


class Growth(Protocol):
    """A recorded job, of which one dimension takes the new ranks."""

    world_size: int
    unit: int  # The ranks of the other dimensions, of which every size is a multiple
    strategy: Strategy
    step_ms: float
    measured: Network
    assumptions: list[str]

    def steps_ms(self, ranks: int, keeps_rank_batch: bool, with_range: bool) -> Factors: ...


def predict_sizes(growth: Growth, sizes: Sequence[int]) -> WhatIfRanks:
    """With no sizes, for the recorded one."""
    sizes = sorted(set(sizes)) or [growth.world_size]
    if odd := [each for each in sizes if each < 1 or each % growth.unit]:
        raise SyncscopeError(f"this job cannot run on {odd[0]} ranks; ask for a multiple of {growth.unit}")
    per_rank, in_all = (_forecast(growth, sizes, keeps) for keeps in (True, False))
    first, second = per_rank.sizes[-1], in_all.sizes[-1]
    summary = (
        f"{counted(first.ranks, 'rank')} would give {first.throughput:.2f}x the throughput of the recorded "
        f"{growth.world_size} with the same batch for each rank, and {second.throughput:.2f}x with the same global "
        "batch."
    ) + " That assumes equal stages." * (growth.strategy == "pipeline")
    return WhatIfRanks(
        summary=summary,
        world_size=growth.world_size,
        step_ms=round(growth.step_ms, 6),
        grows=growth.strategy,
        gb_per_s=round(growth.measured.gb_per_s, 4) or None,
        latency_us=round(growth.measured.latency_ns / 1000, 3) if growth.measured.latency_is_measured else None,
        per_rank_batch=per_rank,
        global_batch=in_all,
        assumptions=growth.assumptions,
    )


def _forecast(growth: Growth, sizes: Sequence[int], keeps_rank_batch: bool) -> Forecast:
    def throughput(ranks: int, step_ms: float) -> float:
        return growth.step_ms / step_ms * (ranks / growth.world_size if keeps_rank_batch else 1)

    rows = []
    for ranks in sizes:
        likely, *ends = growth.steps_ms(ranks, keeps_rank_batch, with_range=True)
        shortest, longest = min(*ends, likely / _MODEL_DOUBT), max(*ends, likely * _MODEL_DOUBT)
        row = AtSize(
            ranks=ranks,
            step_ms=round(likely, 6),
            step_range=(round(shortest, 6), round(longest, 6)),
            throughput=round(throughput(ranks, likely), 4),
            throughput_range=(round(throughput(ranks, longest), 4), round(throughput(ranks, shortest), 4)),
            efficiency=round(throughput(ranks, likely) * growth.world_size / ranks, 4),
        )
        rows.append(row)

    @cache
    def at(ranks: int) -> float:
        return throughput(ranks, growth.steps_ms(ranks, keeps_rank_batch, with_range=False).likely)

    # The first exchanges cost the most, so a size that does not pay can come before one that does.
    best = ranks = growth.unit
    while (ranks := 2 * ranks) <= max(_MOST_RANKS, 2 * growth.world_size):
        if at(ranks) >= _PAYS * max(at(best), at(ranks // 2)):
            best = ranks
    return Forecast(sizes=rows, pays_up_to=best, pays_throughout=best == ranks // 2)
