"""From paths to a report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike

from syncscope.analysis.questions import choose_findings, make_edit, what_if_answer
from syncscope.analysis.study import Study, study_file
from syncscope.findings.answers import WhatIf
from syncscope.findings.document import Report
from syncscope.findings.report import Finding
from syncscope.read import find_traces
from syncscope.replay.model import Gain


@dataclass
class Analysis:
    report: Report
    _latest: dict[int, Study] = field(default_factory=dict)

    def study(self, index: int = 0) -> Study:
        """Of `report.traces[index]`. A job keeps only summaries, so a rank is read again, one at a time."""
        if index not in self._latest:
            self._latest = {index: study_file(self.report.traces[index].path)}
        return self._latest[index]

    def only(self, index: int) -> "Analysis":
        index = range(len(self.report.traces))[index]
        return Analysis(
            Report(traces=[self.report.traces[index]]), {0: self._latest[index]} if index in self._latest else {}
        )

    @property
    def findings(self) -> list[Finding]:
        return (self.report.job or self.report.traces[0]).findings

    def what_if(self, findings: Iterable[str]) -> Gain:
        return self.study().what_if(findings)

    def answer(
        self, fix: Iterable[str], host: Mapping[str, float], kernels: Mapping[str, float], queue_depth: int | None
    ) -> WhatIf:
        chosen = choose_findings(self.findings, fix, self.report.traces[0].path)
        return what_if_answer(self.study().what_if(chosen, make_edit(self.study(), host, kernels, queue_depth)))


def analyze_paths(
    paths: Sequence[str | PathLike[str]],
    progress: Callable[[float], None] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Analysis:
    files = find_traces(paths)
    studies = [study_file(file, progress) for file in files]
    return Analysis(Report(traces=[each.report for each in studies]), {0: studies[0]})
