"""One trace to its reports and its entry in the index."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from syncscope.analysis import analyze_paths
from syncscope.errors import FileError, SyncscopeError
from syncscope.read.files.log_directory import State, TraceFile
from syncscope.render.formats import render
from syncscope.render.plain import printable
from syncscope.watch.entries import Entry
from syncscope.watch.folder import ReportFolder
from syncscope.watch.layout import SUFFIXES

_NOT_WHOLE = "The file is not whole yet."
_folder_at = cache(ReportFolder)


def entry_name(trace: Path, logs: Path) -> str:
    """Bytes that are not UTF-8 become escapes, since JSON cannot hold them."""
    return os.fsencode(trace.relative_to(logs).as_posix()).decode(errors="backslashreplace")


def report_exported(trace: Path, logs: Path, reports: Path, formats: Sequence[str]) -> None:
    """For a trace that is known to be whole."""
    try:
        stat = trace.stat()
        report_trace(TraceFile(trace, stat.st_size, stat.st_mtime_ns, State.FINAL), logs, _folder_at(reports), formats)
    except (OSError, SyncscopeError) as error:
        print(printable(f"No report for {trace}: {error}"), flush=True)


def report_trace(file: TraceFile, logs: Path, folder: ReportFolder, formats: Sequence[str]) -> Entry:
    """`file` is from before the read, so one that grows meanwhile does not fit its entry and is read again.

    Until it is final, one that is cut off or unreadable gets no report and is listed as waiting.
    """
    name = entry_name(file.path, logs)
    entry = Entry(trace=name, size=file.size, modified_ns=file.modified_ns, state="failed", message="")
    try:
        for format_name, text in _analyze(file, entry, formats).items():
            report_name = f"{name}.report.{SUFFIXES[format_name]}"
            folder.write(report_name, text)
            entry.reports[format_name] = report_name
    except Exception as error:  # A missing extra, a full disk or a bug: the other traces still get their turn
        cause = str(error) if isinstance(error, SyncscopeError) else f"{type(error).__name__}: {error}"
        entry.state, entry.message, entry.retry = "failed", cause, True
    entry.message = printable(entry.message)
    folder.record(entry)
    return entry


def _analyze(file: TraceFile, entry: Entry, formats: Sequence[str]) -> dict[str, str]:
    """Fills in the entry, and gives the text of each format."""
    may_grow = file.state is not State.FINAL
    if file.state is State.UNFINISHED:
        entry.state, entry.message = "waiting", _NOT_WHOLE
        return {}
    try:
        analysis = analyze_paths([str(file.path)], workers=1)
    except FileError as error:
        entry.state = "waiting" if may_grow else "failed"
        entry.message = f"Not readable yet: {error.cause}" if may_grow else error.cause
        entry.retry = not os.access(file.path, os.R_OK) or ".nsys-rep" in file.path.suffixes  # nsys may be missing.
        return {}
    traces, job = analysis.report.traces, analysis.report.job
    is_cut_off = any(warning.code == "truncated" for trace in traces for warning in trace.warnings)
    if is_cut_off and may_grow:
        entry.state, entry.message = "waiting", _NOT_WHOLE
        return {}

    # One file can hold several traces. Where they are no job, the one that syncs most stands for them.
    worst = max(traces, key=lambda trace: trace.host_syncs_per_step)
    whole = job or worst
    entry.state, entry.message = "cut-off" if is_cut_off else "reported", whole.verdict.summary
    entry.rank, entry.bound, entry.step_ms = None if job else worst.rank, whole.verdict.bound, whole.step_ms
    entry.host_syncs_per_step = worst.host_syncs_per_step if worst.shows_syncs else None
    entry.predicted_speedup = whole.predicted_speedup
    return {format_name: render(analysis, format_name) for format_name in formats}
