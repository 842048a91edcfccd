"""What the rules on copies share."""

import numpy as np

from syncscope.findings.units import ms, size
from syncscope.graph import Graph
from syncscope.graph.structure.nesting import named
from syncscope.graph.waiting.copy_times import copy_times
from syncscope.trace import NS_PER_MS, Ints


def copy_breakdown(graph: Graph, syncs: Ints) -> tuple[str, dict[str, float]]:
    """Where the time of an average one of these copies goes, in words and as evidence."""
    copies = graph.syncs.own_work[syncs]
    if not (copies >= 0).any():
        return "", {}
    times = copy_times(graph, copies[copies >= 0])
    host, waiting, staging, copying = (
        float(column.mean()) / NS_PER_MS for column in (times.host, times.waiting, times.staging, times.copying)
    )
    nbytes = float(times.nbytes.mean())
    rate = nbytes / max(copying * NS_PER_MS, 1)
    amount = f" ({size(nbytes)} at {rate:.1f} GB/s)" if rate >= 0.05 else f" ({size(nbytes)})" if nbytes else ""
    text = (
        f" With the profiler on, a call takes {ms(host)}: {ms(waiting) if waiting else 'no'} waiting for earlier "
        f"kernels, {ms(staging)} staging, and {ms(copying)} for the copy itself{amount}."
    )
    if waiting > 0.7 * host and waiting > 0.1:
        text += " A timer around this line measures those kernels, not the copy."
    figures = {"waiting_ms": waiting, "staging_ms": staging, "copy_ms": copying, "bytes": nbytes, "gb_per_s": rate}
    return text, figures


def makes_dense_copy(graph: Graph, syncs: Ints) -> bool:
    """Whether the upload first clones its source, as it does with one that is not contiguous."""
    call = int(graph.syncs.call[syncs[0]])
    operator = int(graph.nesting.outer_op[call])
    inner = np.arange(operator, call) if operator >= 0 else np.arange(0)
    inner = inner[graph.nesting.outer_op[inner] == operator]
    return bool(named(graph.trace, "aten::clone".__eq__, inner).any())
