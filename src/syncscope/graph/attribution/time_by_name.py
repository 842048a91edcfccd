"""Time added up by name."""

import numpy as np

from syncscope.findings.report import NamedTime
from syncscope.graph import Graph
from syncscope.trace import NS_PER_MS, Ints


def top_names(graph: Graph, events: Ints, time: Ints, most: int) -> list[NamedTime]:
    names: Ints = graph.trace.name[events]
    # A tally over all names costs their number, which a trace with many findings would pay for each.
    if len(events) > len(graph.trace.names):
        index, names = names, np.arange(len(graph.trace.names), dtype=np.int32)
    else:
        names, index = np.unique(names, return_inverse=True)
    counts, totals = np.bincount(index, minlength=len(names)), np.bincount(index, time, len(names)).astype(float)
    # Ties go by name, since the order of the names follows the order of the file.
    cutoff = np.sort(totals)[-most:].min(initial=np.inf)
    best = [
        (-totals[at], graph.trace.names[names[at]], counts[at])
        for at in np.flatnonzero((totals >= cutoff) & (totals > 0))
    ]
    return [
        NamedTime(name=name, count=int(count), ms=float(-total) / NS_PER_MS)
        for total, name, count in sorted(best)[:most]
    ]
