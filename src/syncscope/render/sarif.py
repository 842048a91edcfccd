"""SARIF 2.1.0, for code scanning and editors."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

from syncscope._version import __version__
from syncscope.findings.document import Report
from syncscope.findings.report import Finding
from syncscope.gate.evidence import gaps_in
from syncscope.gate.result import GateResult, JudgedSite
from syncscope.gate.sites import findings_of
from syncscope.render import changes
from syncscope.render.plain import printable
from syncscope.render.repository import Repository

_Json = dict[str, Any]

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_BASELINE_STATES = {"new": "new", "more-frequent": "updated", "known": "unchanged"}


def render_sarif(report: Report, result: GateResult | None = None, folder: Path | None = None) -> str:
    """With the gate's `result`, only syncs appear, and those that fail it are errors.

    Paths are relative to the repository around `folder`, by default the working directory.
    """
    repository = Repository(folder or Path.cwd())
    # Code scanning closes an alert when its result is gone, so fixed sites are left out.
    sites = [site for site in result.sites if site.status != "fixed"] if result else []
    findings = [site.finding for site in sites] if result else findings_of(report)
    rules = sorted({finding.rule: finding for finding in findings}.items())
    index = {name: number for number, (name, _) in enumerate(rules)}
    trace_of = {finding.id: trace.path for trace in reversed(report.traces) for finding in trace.findings}
    first_trace = report.traces[0].path if report.traces else "trace"

    results = [
        _result(finding, index[finding.rule], _location(finding, trace_of.get(finding.id, first_trace), repository))
        for finding in findings
    ]
    for entry, site in zip(results, sites, strict=False):
        entry |= _judgement(site)
    run = {
        "tool": {"driver": {"name": "syncscope", "version": __version__, "rules": [_rule(f) for _, f in rules]}},
        "invocations": [_invocation(report, result)],
        "results": results,
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _message(text: str) -> _Json:
    """In a SARIF message, braces are placeholders and `[text](target)` is a link."""
    text = printable(text).replace("{", "{{").replace("}", "}}")
    if "](" in text:
        text = text.replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")
    return {"text": text}


def _rule(finding: Finding) -> _Json:
    from syncscope.rules import RULES

    descriptor: _Json = {
        "id": printable(finding.rule),
        "shortDescription": _message(finding.title),
        "properties": {"tags": ["performance", printable(finding.category)]},
    }
    if rule := RULES.get(finding.rule):  # A saved report may name a rule of another release
        why, before, after = rule.why.strip(), rule.before.strip(), rule.after.strip()
        descriptor |= {
            "shortDescription": _message(rule.title),
            "fullDescription": _message(" ".join(why.split("\n\n")[0].split())),
            "help": {
                "text": f"{why}\n\nBefore:\n\n{before}\n\nAfter:\n\n{after}",
                "markdown": f"{why}\n\nBefore:\n\n```python\n{before}\n```\n\nAfter:\n\n```python\n{after}\n```",
            },
        }
    return descriptor


def _result(finding: Finding, rule_index: int, location: _Json) -> _Json:
    return {
        "ruleId": printable(finding.rule),
        "ruleIndex": rule_index,
        "level": "note" if finding.harmless else "warning",
        "message": _message(_description(finding)),
        "locations": [location],
        "partialFingerprints": {"syncscope/v1": printable(finding.id)},
        "properties": {
            "countPerStep": finding.count_per_step,
            "blockedMs": finding.blocked_ms,
            "predictedSpeedup": finding.predicted_speedup,
            "exactLine": bool(finding.location and finding.location.exact),
            "ranks": finding.ranks,
        },
    }


def _description(finding: Finding) -> str:
    frame = finding.location
    if frame is None:
        place = f"{changes.located_title(finding)}."
    elif frame.exact:
        place = f"{finding.title}."
    else:
        place = f"{finding.title}, somewhere in {frame.function}(): the trace gives only the function's first line."
    return f"{place} {finding.cause} Fix: {finding.fix} Predicted gain: {changes.gain_text(finding)}."


def _judgement(site: JudgedSite) -> _Json:
    judgement: _Json = {"level": "error" if site.fails else "note"}
    if site.status in _BASELINE_STATES:
        judgement["baselineState"] = _BASELINE_STATES[site.status]
    judgement["suppressions"] = (
        [{"kind": "external", "status": "accepted", "justification": printable(site.reason)}] if site.reason else []
    )
    return judgement


def _location(finding: Finding, trace: str, repository: Repository) -> _Json:
    """GitHub refuses a result with no location, so one with no frame of the user's points at the trace."""
    frame = finding.location
    if frame is None:
        return {"physicalLocation": {"artifactLocation": _artifact(repository.input_path(trace))}}
    physical: _Json = {"artifactLocation": _artifact(repository.source_path(frame.file))}
    if frame.line >= 1:
        physical["region"] = {"startLine": frame.line}
        if frame.source:
            physical["region"]["snippet"] = {"text": printable(frame.source)}
    return {"physicalLocation": physical, "logicalLocations": [{"name": printable(frame.function), "kind": "function"}]}


def _artifact(path: str) -> _Json:
    return {"uri": quote(path or "unknown", errors="replace"), "uriBaseId": "%SRCROOT%"}


def _invocation(report: Report, result: GateResult | None) -> _Json:
    """A run on missing evidence is marked as unsuccessful, so that its lack of results is not taken for a fix."""
    missing = result.missing_evidence if result else [gap.message for gap in gaps_in(report)]
    notices = [("error", text) for text in missing]
    if result:
        notices += [("warning", f"{c.name}: {c.message}") for c in result.checks if c.outcome != "passed"]
        notices += [("note", text) for text in result.notes]
    return {
        "executionSuccessful": not missing,
        "toolExecutionNotifications": [{"level": level, "message": _message(text)} for level, text in notices],
    }
