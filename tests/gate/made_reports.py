"""Small reports whose answers a reader can verify."""

import hashlib
from pathlib import PurePath

from msgspec.structs import replace

from syncscope.findings.document import Report
from syncscope.findings.job import Job, RankSummary
from syncscope.findings.report import Finding, Frame, NamedTime, StepReport, TraceReport, Verdict

VERDICT = Verdict(bound="sync", summary="Syncs limit the step.")


def line(number, source=None, function="step", file="train.py"):
    return Frame(file=file, function=function, line=number, exact=True, source=source)


def function(name, file="train.py"):
    return Frame(file=file, function=name, line=10)


def sync(at=None, counts=(1, 1, 1, 1, 1), *, rule="scalar-read", op="aten::item", suffix="", **fields):
    """`counts` has the number of syncs in each step."""
    site = rule, op, fields.get("scopes"), at and (PurePath(at.file).name, at.function)
    finding = Finding(
        id=hashlib.sha256(repr(site).encode()).hexdigest()[:12] + suffix,
        rule=rule,
        category="host-sync",
        title="A value is read",
        cause="The host needs the value.",
        fix="Read it later.",
        op=op,
        location=at,
        count=sum(counts),
        count_per_step=round(sum(counts) / len(counts), 4),
        steps_seen=sum(count > 0 for count in counts),
        predicted_speedup=1.25,
    )
    return replace(finding, **fields)


def nonzero(at=None, counts=(1, 1, 1, 1, 1), **fields):
    return sync(at, counts, rule="data-dependent-shape", op="aten::nonzero", **fields)


def trace(*findings, durations=None, **fields):
    syncs = [finding for finding in findings if finding.category == "host-sync"]
    whole = TraceReport(
        path="run.pt.trace.json",
        steps=len(durations) if durations else 5,
        step_source="annotations",
        verdict=VERDICT,
        shows_syncs=True,
        has_stacks=any(finding.location for finding in findings),
        host_syncs=sum(finding.count for finding in syncs),
        host_syncs_per_step=sum(finding.count_per_step for finding in syncs),
        gpu_idle_share=0.3,
        step_ms=20.0,
        predicted_speedup=1.25 if syncs else 1.0,
        findings=list(findings),
        step_details=[
            StepReport(start_ms=0, duration_ms=1, period_ms=ms, gpu_busy_ms=1, host_syncs=0) for ms in durations or ()
        ],
        top_operators=[NamedTime(name="aten::mm", count=5, ms=1)],
    )
    return replace(whole, **fields)


def report(*findings, **fields):
    return Report(traces=[trace(*findings, **fields)])


def job(*traces, **fields):
    ranks = [RankSummary(rank=rank, trace=rank) for rank in range(len(traces))]
    return Report(traces=list(traces), job=Job(straggler_ranks=[], verdict=VERDICT, ranks=ranks, **fields))
