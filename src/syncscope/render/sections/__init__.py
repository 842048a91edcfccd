"""Every table and figure of a report, built once for all formats. This file gives their order."""

from collections.abc import Iterable

from syncscope.findings.document import Report
from syncscope.findings.job import Job
from syncscope.findings.report import TraceReport
from syncscope.render.sections import evidence, ranks, time_parts
from syncscope.render.sections.cuda_graph import cuda_graph
from syncscope.render.sections.section import Section


def advice_sections(trace: TraceReport) -> list[Section]:
    """They follow the findings and the plan."""
    return _filled([cuda_graph(trace)])


def breakdown_sections(trace: TraceReport) -> list[Section]:
    return _filled(
        [
            time_parts.step_times(trace),
            evidence.step_kinds(trace),
            time_parts.phases(trace),
            time_parts.modules(trace),
            time_parts.functions(trace),
            time_parts.kernel_classes(trace),
            time_parts.products(trace),
        ]
    )


def evidence_sections(trace: TraceReport) -> list[Section]:
    return _filled(
        [
            evidence.regions(trace),
            evidence.transfers(trace),
            evidence.devices(trace),
            evidence.traffic(trace),
            *top_sections(trace),
            evidence.basis(trace),
        ]
    )


def top_sections(trace: TraceReport) -> list[Section]:
    return _filled([evidence.top_kernels(trace), evidence.top_operators(trace)])


def job_sections(report: Report, job: Job) -> list[Section]:
    return _filled([ranks.splits(job), ranks.stages(job), ranks.rank_times(report, job)])


def _filled(sections: Iterable[Section | None]) -> list[Section]:
    return [each for each in sections if each is not None and not each.is_empty]
