"""How long a collective takes: a latency for each hop, and its traffic at the link's bandwidth."""

import numpy as np
from msgspec import Struct

from syncscope.graph.arrays import changes
from syncscope.read.decoding.collectives import Operation
from syncscope.replay.engine import Floats
from syncscope.trace import Ints

# Between NCCL's own figures for a hop over NVLink and over a network. Used where all messages are about one size.
_USUAL_LATENCY_NS = 5_000.0
_LEAST_SIZE_RANGE = 8


def traffic(operation: Ints, ranks: Ints) -> Floats:
    """The bytes that a rank sends for each byte of the tensor. These are nccl-tests' factors for bus bandwidth."""
    others = (ranks - 1) / ranks
    shares = np.isin(operation, (Operation.REDUCE_SCATTER, Operation.ALL_GATHER, Operation.ALL_TO_ALL), kind="table")
    return np.select([operation == Operation.ALL_REDUCE, shares], [2 * others, others], np.minimum(ranks - 1, 1))


def hops(operation: Ints, ranks: Ints) -> Floats:
    """Round a ring. An all-reduce goes round twice, or up and down a tree where that is shorter."""
    tree = 2 * np.ceil(np.log2(ranks))
    is_message = operation == Operation.SEND_OR_RECEIVE
    return np.select([operation == Operation.ALL_REDUCE, is_message], [2 * np.minimum(ranks - 1, tree), 1], ranks - 1)


class Network(Struct, frozen=True):
    gb_per_s: float  # Which is bytes for each nanosecond
    latency_ns: float
    latency_is_measured: bool = True

    def ns(self, operation: Ints, nbytes: Ints | Floats, ranks: Ints) -> Floats:
        return hops(operation, ranks) * self.latency_ns + nbytes * traffic(operation, ranks) / self.gb_per_s


def fit_network(operation: Ints, nbytes: Ints, ranks: Ints, time: Ints) -> Network:
    """To the mean time of each kind of collective, so that many small ones do not outvote the large."""
    order = np.lexsort((operation, nbytes, ranks))
    heads = np.flatnonzero(changes(operation[order], nbytes[order], ranks[order]))
    count, first = np.diff(heads, append=len(order)), order[heads]
    mean = np.maximum(np.add.reduceat(time[order], heads) / count, 1)
    steps, sent = hops(operation[first], ranks[first]), nbytes[first] * traffic(operation[first], ranks[first])
    is_measured = bool(sent.max() >= _LEAST_SIZE_RANGE * sent.min())
    latency = _USUAL_LATENCY_NS
    if is_measured:
        latency = np.linalg.lstsq(np.column_stack([steps, sent]) / mean[:, None], np.ones(len(mean)), rcond=None)[0][0]
    # The latency leaves some of every collective's time to its bytes.
    latency = float(np.clip(latency, 0, 0.95 * (mean / steps).min()))
    return Network(float(sent @ count / ((mean - latency * steps) @ count)), latency, is_measured)
