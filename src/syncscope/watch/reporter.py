"""One trace to its reports and its entry in the index."""

import os
from collections.abc import Sequence
from pathlib import Path

from syncscope.analysis import analyze_paths
from syncscope.errors import FileError, SyncscopeError
from syncscope.render.formats import render
from syncscope.render.plain import printable
from syncscope.watch.entries import Entry
from syncscope.watch.folder import ReportFolder
from syncscope.watch.layout import SUFFIXES


def entry_name(trace: Path, logs: Path) -> str:
    """Bytes that are not UTF-8 become escapes, since JSON cannot hold them."""
    return os.fsencode(trace.relative_to(logs).as_posix()).decode(errors="backslashreplace")


def report_trace(
    trace: Path, logs: Path, stat: os.stat_result, folder: ReportFolder, formats: Sequence[str], *, may_grow: bool
) -> Entry:
    """`stat` is from before the read, so a file that grows meanwhile does not fit its entry and is read again.

    While the file `may_grow`, one that is cut off or unreadable gets no report and is listed as waiting.
    """
    name = entry_name(trace, logs)
    entry = Entry(trace=name, size=stat.st_size, modified_ns=stat.st_mtime_ns, state="failed", message="")
    try:
        for format_name, text in _analyze(trace, entry, formats, may_grow).items():
            report_name = f"{name}.report.{SUFFIXES[format_name]}"
            folder.write(report_name, text)
            entry.reports[format_name] = report_name
    except Exception as error:  # A missing extra, a full disk or a bug: the other traces still get their turn
        cause = str(error) if isinstance(error, SyncscopeError) else f"{type(error).__name__}: {error}"
        entry.state, entry.message, entry.retry = "failed", cause, True
    entry.message = printable(entry.message)
    folder.record(entry)
    return entry


def _analyze(trace: Path, entry: Entry, formats: Sequence[str], may_grow: bool) -> dict[str, str]:
    """Fills in the entry, and gives the text of each format."""
    try:
        analysis = analyze_paths([str(trace)], workers=1)
    except FileError as error:
        entry.state = "waiting" if may_grow else "failed"
        entry.message = f"Not readable yet: {error.cause}" if may_grow else error.cause
        entry.retry = not os.access(trace, os.R_OK)
        return {}
    report = analysis.report.traces[0]
    is_cut_off = any(warning.code == "truncated" for warning in report.warnings)
    if is_cut_off and may_grow:
        entry.state, entry.message = "waiting", "The file is not whole yet."
        return {}

    entry.state, entry.message = "cut-off" if is_cut_off else "reported", report.verdict.summary
    entry.rank, entry.bound, entry.step_ms = report.rank, report.verdict.bound, report.step_ms
    entry.host_syncs_per_step = report.host_syncs_per_step if report.shows_syncs else None
    entry.predicted_speedup = report.predicted_speedup
    return {format_name: render(analysis, format_name) for format_name in formats}
