"""Chooses the steps to replay."""

import numpy as np

from syncscope.graph import Graph
from syncscope.read.decoding.collectives import MESSAGE_OPERATORS

# Replaying more than this adds time and no accuracy. One step is always replayed whole.
_MOST_LAUNCHES = 8_000
_MOST_SYNCS = 600


def replayed_steps(graph: Graph) -> range:
    """All steady steps, or else the stretch of them that is most like the whole, in time and in syncs."""
    steady = graph.steps.steady
    # A pipeline's stages differ in their launches, and must all replay the same steps.
    if any(name in graph.trace.names for name in MESSAGE_OPERATORS):
        return steady[-2:]
    launches, waits, periods = (
        each[steady.start : steady.stop]
        for each in (graph.steps.count(graph.work.launched), graph.steps.count(graph.syncs.start), graph.periods)
    )
    fitting = min(_MOST_LAUNCHES / max(launches.mean(), 1), _MOST_SYNCS / max(waits.mean(), 1))
    length = max(int(fitting), 1)
    if length >= len(steady):
        return steady
    unlikeness = np.zeros(len(steady) - length + 1)
    for column in (periods, waits):
        total = np.concatenate([[0], np.cumsum(column)])
        unlikeness += np.abs((total[length:] - total[:-length]) / length - column.mean()) / max(column.mean(), 1)
    first = int(unlikeness.argmin())
    return steady[first : first + length]
