"""A part of a report as finished words and figures. A format only lays it out, and escapes it."""

from collections.abc import Sequence

from msgspec import Struct

from syncscope.findings.report import TraceReport
from syncscope.findings.units import ms


class Bar(Struct):
    """A cell that draws a share of its column's width. `colour` names one of the page's."""

    share: float
    colour: str


Cell = str | Bar


class Section(Struct, kw_only=True):
    title: str
    hint: str = ""  # The footing of its times: for what span, and whether they include the profiler
    text: Sequence[str] = ()  # Paragraphs, in which `backticks` mark code
    facts: Sequence[tuple[str, str]] = ()
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[Cell]] = ()
    text_columns: Sequence[int] = (0,)  # The others hold figures or bars.
    long_names: bool = False  # The first column has kernels' names or the like, which a format may shorten.
    brief: int | list[int] | None = None  # For a short report: how many rows, or which. With none, it is left out.

    @property
    def is_empty(self) -> bool:
        return not (self.text or self.facts or self.rows)

    @property
    def is_in_brief(self) -> bool:
        return self.brief is None or bool(self.brief)

    @property
    def brief_rows(self) -> Sequence[Sequence[Cell]]:
        return [self.rows[at] for at in self.brief] if isinstance(self.brief, list) else self.rows[: self.brief]


def has_steps(trace: TraceReport) -> bool:
    return trace.step_source != "none"


def per_step(trace: TraceReport) -> str:
    """What follows a time that is one step's, or else the whole trace's."""
    return "a step" if has_steps(trace) else "in all"


def usual_span(trace: TraceReport) -> str:
    return "For one typical step" if has_steps(trace) else "Over the whole trace"


def with_profiler(trace: TraceReport) -> str:
    """For times that the profiler has stretched. They can be longer than the step at the top of the report."""
    recorded = trace.recorded_step_ms
    if not (recorded and trace.step_ms and has_steps(trace)) or ms(recorded) == ms(trace.step_ms):
        return "with the profiler on"
    return f"with the profiler on, when a step took {ms(recorded)}"
