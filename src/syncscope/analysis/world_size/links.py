"""The link that a prediction assumes."""

import math
from dataclasses import dataclass

from syncscope.errors import SyncscopeError
from syncscope.replay.network import Network

NO_SIZES = (
    "the trace does not say how large its collectives are. Record the CPU's activity too, with torch 2.4 or later. "
    "For gloo, pass record_shapes=True to the profiler."
)
_MOST_GPUS_IN_A_MACHINE = 8


@dataclass(frozen=True)
class OtherLink:
    """What is None stays as it was measured."""

    gb_per_s: float | None = None
    latency_us: float | None = None

    def __post_init__(self) -> None:
        if self.gb_per_s is not None and not 0 < self.gb_per_s < math.inf:
            raise SyncscopeError(f"the link's bandwidth must be above 0 GB/s, not {self.gb_per_s}")
        if self.latency_us is not None and not 0 <= self.latency_us < math.inf:
            raise SyncscopeError(f"the link's latency must be 0 µs or more, not {self.latency_us}")

    def instead_of(self, measured: Network) -> Network:
        latency = measured.latency_ns if self.latency_us is None else self.latency_us * 1000
        return Network(self.gb_per_s or measured.gb_per_s, latency)

    def in_words(self, measured: Network, world_size: int) -> list[str]:
        link = self.instead_of(measured)
        words = [f"The trace implies a bus bandwidth of {measured.gb_per_s:.3g} GB/s."]
        if self.latency_us is None:
            words[0] += (
                f" It implies {measured.latency_ns / 1000:,.0f} µs for each hop."
                if measured.latency_is_measured
                else f" Its message sizes are too similar to show the latency: {link.latency_ns / 1000:.2g} µs a hop "
                "is assumed."
            )
        if self != OtherLink():
            words.append(f"The prediction assumes {link.gb_per_s:.3g} GB/s and {link.latency_ns / 1000:,.3g} µs a hop.")
        elif world_size <= _MOST_GPUS_IN_A_MACHINE:
            words.append(
                "Every rank has that link. Between machines it is usually far slower than inside one: pass --link."
            )
        else:
            words.append("Every rank has that link. For another, pass --link.")
        return words
