"""SARIF 2.1.0, for editors and within the subset that GitHub's code scanning documents."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from syncscope._version import __version__
from syncscope.findings.document import Report
from syncscope.findings.report import Finding, SuggestedEdit
from syncscope.gate.evidence import gaps_in
from syncscope.gate.result import GateResult, JudgedSite
from syncscope.gate.sync_sites import findings_of
from syncscope.render import changes
from syncscope.render.edits import edit_caption
from syncscope.render.plain import printable
from syncscope.render.repository import Repository
from syncscope.support.sorting import natural_order

_Json = dict[str, Any]

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_BASELINE_STATES = {"new": "new", "more-frequent": "updated", "known": "unchanged"}
# Code scanning refuses a file past these.
_MOST_RESULTS = 25_000
_LONGEST_DESCRIPTION = 1024


def render_sarif(report: Report, result: GateResult | None = None, folder: Path | None = None) -> str:
    """With the gate's `result`, only syncs appear, and those that fail it are errors.

    Paths are relative to the repository around `folder`, by default the working directory.
    """
    repository = Repository(folder or Path.cwd())
    # Code scanning ignores suppressions, and closes an alert only when its result is gone.
    sites = [] if result is None else [site for site in result.sites if site.status not in ("fixed", "accepted")]
    findings = (findings_of(report) if result is None else [site.finding for site in sites])[:_MOST_RESULTS]
    rules = sorted({finding.rule: finding for finding in findings}.items())
    index = {name: number for number, (name, _) in enumerate(rules)}

    results = [
        _result(finding, index[finding.rule], _location(finding, repository), fingerprint)
        for finding, fingerprint in zip(findings, _fingerprints(findings), strict=True)
    ]
    for entry, finding in zip(results, findings, strict=True):
        if finding.edits:
            entry["fixes"] = [_fix(edit, repository) for edit in finding.edits]
    for entry, site in zip(results, sites, strict=False):
        entry |= _judgement(site)
    run = {
        "tool": {"driver": {"name": "syncscope", "version": __version__, "rules": [_rule(f) for _, f in rules]}},
        "invocations": [_invocation(report, result)],
        "results": results,
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _fingerprints(findings: list[Finding]) -> Iterator[str]:
    """What an alert is known by. An id's suffix counts a function's lines, so a line's text takes its place."""
    names = [(re.sub(r"-\d+$", "", each.id), (each.location and each.location.source) or "") for each in findings]
    turns: dict[int, int] = {}
    seen: Counter[tuple[str, str]] = Counter()
    for at in sorted(range(len(findings)), key=lambda at: natural_order(findings[at].id)):
        seen[names[at]] += 1
        turns[at] = seen[names[at]]
    for at, name in enumerate(names):
        yield f"{hashlib.sha256(json.dumps(name).encode()).hexdigest()[:16]}:{turns[at]}"


def _summary(text: str) -> _Json:
    return {"text": _message(text)["text"][:_LONGEST_DESCRIPTION] or "A finding"}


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
        "shortDescription": _summary(finding.title),
        "fullDescription": _summary(finding.title),
        "help": _summary(finding.fix),
        "properties": {"tags": ["performance", printable(finding.category)]},
    }
    if rule := RULES.get(finding.rule):  # A saved report may name a rule of another release
        why, before, after = rule.why.strip(), rule.before.strip(), rule.after.strip()
        descriptor |= {
            "shortDescription": _summary(rule.title),
            "fullDescription": _summary(" ".join(why.split("\n\n")[0].split())),
            "help": {
                "text": f"{why}\n\nBefore:\n\n{before}\n\nAfter:\n\n{after}",
                "markdown": f"{why}\n\nBefore:\n\n```python\n{before}\n```\n\nAfter:\n\n```python\n{after}\n```",
            },
        }
    return descriptor


def _result(finding: Finding, rule_index: int, location: _Json, fingerprint: str) -> _Json:
    return {
        "ruleId": printable(finding.rule),
        "ruleIndex": rule_index,
        "level": "note" if finding.harmless else "warning",
        "message": _message(_description(finding)),
        "locations": [location],
        "partialFingerprints": {"primaryLocationLineHash": fingerprint, "syncscope/v1": printable(finding.id)},
        "properties": {
            "countPerStep": finding.count_per_step,
            "blockedMs": finding.blocked_ms,
            "predictedSpeedup": finding.predicted_speedup,
            "exactLine": bool(finding.location and finding.location.exact),
            "ranks": finding.ranks,
        },
    }


def _fix(edit: SuggestedEdit, repository: Repository) -> _Json:
    replacements: dict[str, list[_Json]] = {}
    for hunk in edit.hunks:
        region = {"startLine": hunk.line, "startColumn": 1, "endLine": hunk.line + len(hunk.removed), "endColumn": 1}
        replacement = {"deletedRegion": region, "insertedContent": {"text": "".join(hunk.added)}}
        replacements.setdefault(quote(repository.source_path(hunk.file), errors="replace"), []).append(replacement)
    files = [
        {"artifactLocation": {"uri": uri, "uriBaseId": "%SRCROOT%"}, "replacements": own}
        for uri, own in replacements.items()
    ]
    return {"description": _message(edit_caption(edit)), "artifactChanges": files}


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
    return judgement


def _location(finding: Finding, repository: Repository) -> _Json:
    """Every result needs a file and a line. The file is part of an alert's identity, and a trace's name changes."""
    frame = finding.location
    path, line = (repository.source_path(frame.file), max(frame.line, 1)) if frame else (repository.project_file, 1)
    length = repository.line_length(path, line) or len((frame and frame.source) or "")
    region: _Json = {"startLine": line, "startColumn": 1, "endLine": line, "endColumn": length + 1}
    artifact = {"uri": quote(path or "unknown", errors="replace"), "uriBaseId": "%SRCROOT%"}
    location: _Json = {"physicalLocation": {"artifactLocation": artifact, "region": region}}
    if frame:
        location["logicalLocations"] = [{"name": printable(frame.function), "kind": "function"}]
        if frame.source:
            region["snippet"] = {"text": printable(frame.source)}
    return location


def _invocation(report: Report, result: GateResult | None) -> _Json:
    """A run on missing evidence is marked as unsuccessful, so that its lack of results is not taken for a fix."""
    missing = [gap.message for gap in gaps_in(report)] if result is None else result.missing_evidence
    notices = [("error", text) for text in missing]
    if result is not None:  # The Python API's result is false where the gate failed.
        notices += [("warning", f"{c.name}: {c.message}") for c in result.checks if c.outcome != "passed"]
        notices += [("note", text) for text in result.notes]
        accepted = [site for site in result.sites if site.status == "accepted"]
        notices += [("note", f"Accepted: {changes.located_title(site.finding)}. {site.reason}") for site in accepted]
    return {
        "executionSuccessful": not missing,
        "toolExecutionNotifications": [{"level": level, "message": _message(text)} for level, text in notices],
    }
