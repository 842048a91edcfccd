"""From paths to a report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from os import PathLike

from syncscope.analysis.study import Study, study_file
from syncscope.findings.document import Report
from syncscope.read import find_traces


@dataclass
class Analysis:
    report: Report
    _latest: dict[int, Study] = field(default_factory=dict)

    def study(self, index: int = 0) -> Study:
        """Of `report.traces[index]`. A job keeps only summaries, so a rank is read again, one at a time."""
        if index not in self._latest:
            self._latest = {index: study_file(self.report.traces[index].path)}
        return self._latest[index]


def analyze_paths(
    paths: Sequence[str | PathLike[str]],
    progress: Callable[[float], None] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Analysis:
    files = find_traces(paths)
    studies = [study_file(file, progress) for file in files]
    return Analysis(Report(traces=[each.report for each in studies]), {0: studies[0]})
