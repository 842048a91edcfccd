"""How a job is split over its ranks, as plain data."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

Strategy = Literal[
    "ddp", "data", "fsdp1", "fsdp2", "zero", "zero3", "sharded", "replicas", "tensor", "pipeline", "unknown"
]

NAMES: dict[Strategy, str] = {
    "ddp": "DDP",
    "data": "data parallelism without DDP",
    "fsdp1": "FSDP 1",
    "fsdp2": "FSDP2",
    "zero": "ZeRO stage 1 or 2",
    "zero3": "ZeRO stage 3",
    "sharded": "sharding as in FSDP or ZeRO",
    "replicas": "replicas of the shards (hybrid sharding)",
    "tensor": "tensor parallelism",
    "pipeline": "pipeline parallelism",
    "unknown": "a strategy that the trace does not show",
}
# Each rank of such a group has its own part of the batch.
DATA_PARALLEL: tuple[Strategy, ...] = ("replicas", "ddp", "data", "fsdp1", "fsdp2", "zero", "zero3", "sharded")


class Split(Struct, kw_only=True, frozen=True):
    """One way in which the work is split, and the process group that does it. The figures are one rank's."""

    strategy: Strategy
    size: int | None = None  # Ranks in the group
    ranks: tuple[int, ...] = ()  # Those of this rank's group, where the trace lists them
    exchanges_per_step: float = 0
    bytes_per_step: int | None = None


def splits_in_words(splits: Sequence[Split], said: int | None = None) -> str:
    """Such as "FSDP2 over 4 ranks, and tensor parallelism over 2 ranks". `said` is a size that needs no repeating."""
    known = [each for each in splits if each.strategy != "unknown"]
    words = [
        NAMES[each.strategy] + (f" over {each.size} ranks" if each.size not in (None, 1, said) else "")
        for each in known
    ]
    if len(known) < len(splits):
        words.append("other exchanges, whose strategy is unknown" if known else "the strategy is unknown")
    return ", and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
