"""Time added up by name."""

import numpy as np

from syncscope.findings.report import NamedTime
from syncscope.graph import Graph
from syncscope.trace import NS_PER_MS, Ints


def top_names(graph: Graph, events: Ints, time: Ints, most: int) -> list[NamedTime]:
    names, index, counts = np.unique(graph.trace.name[events], return_inverse=True, return_counts=True)
    totals = np.bincount(index, time, len(names)).astype(float)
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
