"""What-ifs and critical paths, from a user's words to plain answers."""

import math
from collections.abc import Iterable, Mapping

from syncscope.analysis.names import host_time_named, work_named
from syncscope.analysis.prediction import to_ms
from syncscope.analysis.study import Study
from syncscope.errors import SyncscopeError
from syncscope.findings.answers import CriticalPath, PathSegment, WhatIf
from syncscope.findings.report import HOST_SYNC, Finding
from syncscope.graph.spans import Spans
from syncscope.replay.costs import Edit
from syncscope.replay.model import Gain
from syncscope.trace import Ints


def choose_findings(findings: list[Finding], wanted: Iterable[str], source: str) -> list[str]:
    """Each word is the number that the report prints, a finding's id, a rule, a category, or "syncs"."""
    chosen: list[str] = []
    for word in wanted:
        word = HOST_SYNC if word == "syncs" else word
        matches = [
            each
            for each in findings
            if word in (each.id, each.rule, each.category, str(each.number), f"#{each.number}")
        ]
        if not matches and word != HOST_SYNC:
            known = ", ".join(f"{each.number}. {each.id} ({each.rule})" for each in findings[:8]) or "none"
            raise SyncscopeError(
                f"{source}: no finding has the number, id, rule or category '{word}'. Its findings: {known}"
            )
        if word != HOST_SYNC and all(each.predicted_speedup is None and not each.harmless for each in matches):
            raise SyncscopeError(f"{source}: the replay has no fix to apply for '{word}'; try scaling a host region")
        chosen += [each.id for each in matches]
    return chosen


def make_edit(
    study: Study, host: Mapping[str, float], kernels: Mapping[str, float], queue_depth: int | None
) -> Edit | None:
    if queue_depth is not None and queue_depth < 1:
        raise SyncscopeError("the queue depth must be 1 or more")
    for pattern, factor in (*host.items(), *kernels.items()):
        if not math.isfinite(factor) or factor < 0:
            raise SyncscopeError(f"the factor for '{pattern}' must be 0 or more, not {factor}")
    if not (host or kernels or queue_depth):
        return None
    return Edit(
        host=[(_region(study, pattern), factor) for pattern, factor in host.items()],
        work=[(_kernels(study, pattern), factor) for pattern, factor in kernels.items()],
        queue_depth=queue_depth,
    )


def _region(study: Study, name: str) -> Spans:
    if not len(spans := host_time_named(study.context, name)):
        regions = ", ".join(each.name for each in study.report.regions[:6]) or "none"
        phases = ", ".join(each.name for each in study.report.phases) or "none"
        raise SyncscopeError(
            f"{study.trace.source}: no phase, region, module, function or operator matches '{name}'. "
            f"Its regions: {regions}. Its phases: {phases}"
        )
    return spans


def _kernels(study: Study, name: str) -> Ints:
    if not len(rows := work_named(study.context, name)):
        classes = ", ".join(each.name for each in study.report.kernel_classes)
        raise SyncscopeError(
            f"{study.trace.source}: no kernel matches '{name}'. Its classes: {classes}; `analyze --all` lists the "
            "longest"
        )
    return rows


def what_if_answer(gain: Gain) -> WhatIf:
    return WhatIf(
        step_ms=to_ms(gain.step_ns * gain.speedup),
        predicted_step_ms=to_ms(gain.step_ns),
        speedup=round(gain.speedup, 4),
        speedup_range=(round(gain.low, 4), round(gain.high, 4)),
        confidence=gain.confidence,
    )


def step_numbered(study: Study, number: int) -> int:
    """The place, from 0, of the step that has this number in the report."""
    numbers = range(study.graph.first_step, study.graph.first_step + len(study.graph.steps))
    if number not in numbers:
        raise SyncscopeError(
            f"{study.trace.source}: no step has the number {number}; it has {numbers.start} to {numbers.stop - 1}"
        )
    return numbers.index(number)


def critical_path_answer(study: Study, step: int | None) -> CriticalPath:
    """With no step given, one from the middle of the steady state."""
    graph, trace, steady = study.graph, study.trace, study.graph.steps.steady
    step = steady[len(steady) // 2] if step is None else step
    segments = []
    for each in study.critical_path(step):
        operator = graph.nesting.outer_op[each.event] if each.event >= 0 else -1
        name = "a step or a batch ends" if each.event < 0 else trace.name_of(each.event if operator < 0 else operator)
        segment = PathSegment(
            start_ms=to_ms(each.start - graph.steps.bounds[step]),
            duration_ms=to_ms(each.end - each.start),
            side="gpu" if each.on_gpu else "host",
            waits_for=each.link.label,
            name=name,
        )
        segments.append(segment)
    return CriticalPath(step=step, segments=segments, step_number=graph.first_step + step)
