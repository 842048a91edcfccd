"""The Python API. docs/guides/python.md is its manual."""

import html
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING

from syncscope.analysis import Analysis, analyze_paths
from syncscope.analysis.questions import critical_path_answer
from syncscope.findings.answers import CriticalPath, WhatIf
from syncscope.findings.job import Job
from syncscope.findings.report import Notice, TraceReport
from syncscope.findings.world_size import WhatIfRanks
from syncscope.render.formats import render

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

_Path = str | PathLike[str]


class Report:
    """What `analyze` returns. `traces`, `job` and `warnings` have the fields of the JSON report.

    Tables, graphs and critical paths are of the first trace. `report[i]` is the same for `traces[i]`.
    """

    def __init__(self, analysis: Analysis) -> None:
        """Not for callers: use `analyze`."""
        self._analysis = analysis

    @property
    def schema_version(self) -> int:
        return self._analysis.report.schema_version

    @property
    def traces(self) -> list[TraceReport]:
        return self._analysis.report.traces

    @property
    def job(self) -> Job | None:
        return self._analysis.report.job

    @property
    def other_jobs(self) -> list[Job]:
        """Where the files hold several jobs, all but the one that started last."""
        return self._analysis.report.other_jobs

    @property
    def warnings(self) -> list[Notice]:
        return self._analysis.report.warnings

    def __getitem__(self, index: int) -> "Report":
        return Report(self._analysis.only(index))

    @property
    def findings(self) -> "pd.DataFrame":
        """One row for each finding; for a job, those merged over its ranks."""
        from syncscope.analysis.tables import findings_table

        return findings_table(self._analysis.findings)

    @property
    def syncs(self) -> "pd.DataFrame":
        """One row for each time that the host waited."""
        from syncscope.analysis.tables import syncs_table

        return syncs_table(self._analysis.study())

    @property
    def events(self) -> "pd.DataFrame":
        """One row for each frame, annotation, operator, API call, kernel, copy and memset."""
        from syncscope.analysis.tables import events_table

        return events_table(self._analysis.study())

    def breakdown(self, by: str = "phase") -> "pd.DataFrame":
        """Where a step's time goes: by "phase", "module", "function", "kernel-class" or "product"."""
        from syncscope.analysis.tables import breakdown_table

        return breakdown_table(self._analysis.report.traces[0], by)

    def to_networkx(self, finding: str | None = None) -> "nx.MultiDiGraph[int]":
        """The dependency graph, or the part around one finding. Nodes are the index of `events`."""
        from syncscope.analysis.tables import to_networkx

        return to_networkx(self._analysis.study(), finding)

    def what_if(
        self,
        *,
        fix: int | str | Iterable[int | str] = (),
        host: Mapping[str, float] | None = None,
        kernels: Mapping[str, float] | None = None,
        queue_depth: int | None = None,
    ) -> WhatIf:
        """Replay with findings fixed, and with host regions or kernels taking a factor of their time."""
        return self._analysis.answer(_words(fix), host or {}, kernels or {}, queue_depth)

    def on_ranks(
        self,
        ranks: int | Iterable[int] = (),
        *,
        gb_per_s: float | None = None,
        latency_us: float | None = None,
        fix: int | str | Iterable[int | str] = (),
    ) -> WhatIfRanks:
        """Predict the step and the throughput on other numbers of ranks, or over another link."""
        sizes = [ranks] if isinstance(ranks, int) else list(ranks)
        return self._analysis.on_ranks(sizes, gb_per_s, latency_us, _words(fix), {}, {}, None)

    def critical_path(self, step: int | None = None) -> CriticalPath:
        """Of a step, counted from 0; by default of a typical one."""
        return critical_path_answer(self._analysis.study(), step)

    def render(self, format: str = "text") -> str:
        """In any format of `syncscope analyze`."""
        return render(self._analysis, format)

    def __repr__(self) -> str:
        return self.render()

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        page = html.escape(self.render("html"))
        return f'<iframe sandbox="allow-scripts" srcdoc="{page}" style="width:100%;height:760px;border:0"></iframe>'


def _words(fix: int | str | Iterable[int | str]) -> list[str]:
    return [str(each) for each in ([fix] if isinstance(fix, int | str) else fix)]


def analyze(path: _Path | Iterable[_Path], *, workers: int | None = None, scheduler: str | None = None) -> Report:
    """Analyze a trace, or the ranks of a job from a folder, a zip or a list of files.

    Raises SyncscopeError, which names the file and the cause, for input that cannot be read.
    """
    paths = [path] if isinstance(path, str | PathLike) else list(path)
    return Report(analyze_paths(paths, None, workers, scheduler))
