"""Finds what a user means by a name. Every name that a report prints works here."""

from fnmatch import fnmatchcase

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.graph.arrays import NONE
from syncscope.graph.attribution.host_activity import BETWEEN_OPERATORS
from syncscope.graph.attribution.kernel_classes import ALIASES, KERNEL_CLASSES
from syncscope.graph.attribution.modules_and_functions import function_label, module_calls, with_backward
from syncscope.graph.loop.phases import has_phases, launched_in
from syncscope.graph.spans import Spans
from syncscope.trace import Ints, Mask


def host_time_named(context: Context, name: str) -> Spans:
    """A label of exactly that name, else a phase, else a class of modules, else whatever has it in its name."""
    graph = context.graph
    if name == "*":
        return graph.steady
    if name == BETWEEN_OPERATORS:
        return graph.steady - graph.spans(graph.in_foreground(graph.nesting.operators))
    is_label = (
        np.array([label == name for label in context.places.labels])[graph.trace.name] & graph.trace.is_region
    ).any()
    phase = name.removesuffix(" and logging")
    if not is_label and has_phases(graph) and len(context.phases.spans.get(phase, ())):
        return context.phases.spans[phase]
    if not is_label and (calls := module_calls(graph).get(name)) is not None:
        return with_backward(graph, graph.spans(calls))
    return graph.spans(graph.in_foreground(np.flatnonzero(_matching(context, name))))


def work_named(context: Context, name: str) -> Ints:
    """A class of kernels and the kernels with that in their names; else what a part of the host launches."""
    graph, kernel_class = context.graph, ALIASES.get(name, name)
    found = _matching(context, name)[graph.work.event]
    if kernel_class in KERNEL_CLASSES:
        in_class = context.work_classes == KERNEL_CLASSES.index(kernel_class)
        found = in_class if name == kernel_class and in_class.any() else found | in_class
    is_phase = has_phases(graph) and name.removesuffix(" and logging") in context.phases.spans
    if found.any() and not (is_phase and name not in KERNEL_CLASSES):
        return np.flatnonzero(found)
    spans = host_time_named(context, name)
    return launched_in(graph, spans) if len(spans) else NONE


def _matching(context: Context, pattern: str) -> Mask:
    graph, part = context.graph, pattern.removesuffix("…")
    matches = [
        part in name or fnmatchcase(name, pattern) or label == pattern or function_label(graph, number).startswith(part)
        for number, (name, label) in enumerate(zip(graph.trace.names, context.places.labels, strict=True))
    ]
    found: Mask = np.array(matches, dtype=bool)[graph.trace.name]
    return found
