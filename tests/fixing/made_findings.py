"""Findings for a script, as a GPU's recording would give them."""

from syncscope.analysis import Analysis
from syncscope.findings.document import Report
from syncscope.findings.report import Finding, Frame, PlanStep, TraceReport, Verdict


def finding(kind, file=None, text="", marked="# sync", **parameters):
    """One for each line of `text` that has the mark, or one with no place."""
    frames = [
        Frame(file=file, function="<module>", line=number, exact=True, source=line.strip())
        for number, line in enumerate(text.split("\n"), 1)
        if marked in line
    ]
    words = {"rule": kind, "category": "host-sync", "title": kind, "cause": "", "fix": "Fix it."}
    return [
        Finding(
            id=f"{kind}-{frame and frame.line}",
            **words,
            location=frame,
            stack=[frame] if frame else [],
            fix_kind=kind,
            fix_parameters=parameters,
        )
        for frame in frames or [None]
    ]


def analysis_of(findings, gains=()):
    """With `gains`, the plan has a step for each finding."""
    plan, speedup = [], 1
    for each, gain in zip(findings, gains, strict=False):
        speedup *= gain
        plan.append(PlanStep(findings=[each.id], step_ms=1, cumulative_speedup=speedup, best_alone_speedup=gain))
    trace = TraceReport(path="trace", verdict=Verdict(bound="sync", summary=""), findings=findings, plan=plan)
    return Analysis(Report(traces=[trace]), ["trace"])
