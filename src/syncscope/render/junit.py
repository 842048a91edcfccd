"""JUnit XML. It holds no time or host name, so the same input gives the same bytes."""

from typing import Literal, NamedTuple
from xml.etree import ElementTree

from syncscope.findings.document import Report
from syncscope.findings.report import Finding, frame_of
from syncscope.gate.evidence import gaps_in
from syncscope.gate.result import GateResult, JudgedSite
from syncscope.gate.sync_sites import findings_of
from syncscope.render import changes
from syncscope.render.plain import printable

_Problem = Literal["failure", "error", "skipped"] | None

_PROBLEMS: dict[str, _Problem] = {"passed": None, "failed": "failure", "cannot-tell": "error"}


class _Case(NamedTuple):
    group: str
    name: str
    problem: _Problem
    message: str
    lines: tuple[str, ...] = ()


def render_junit(report: Report) -> str:
    """With no gate to judge them, findings fail unless they are harmless."""
    gaps = tuple(gap.message for gap in gaps_in(report))
    message = gaps[0] if gaps else "The recording is whole, and can show syncs."
    cases = [_Case("recording", "evidence", "error" if gaps else None, message, gaps[1:])]
    cases += [_finding_case(finding, "skipped" if finding.harmless else "failure") for finding in findings_of(report)]
    return _document(cases)


def render_check_junit(result: GateResult) -> str:
    missing = tuple(result.missing_evidence)
    cases = [_Case("gate", check.name, _PROBLEMS[check.outcome], check.message, missing) for check in result.checks]
    return _document(cases + [_site_case(site) for site in result.sites])


def _site_case(site: JudgedSite) -> _Case:
    case = _finding_case(site.finding, "failure" if site.fails else "skipped" if site.reason else None)
    rate = changes.rate_text(site.baseline_per_step, site.per_step)
    message = f"{changes.status_text(site).capitalize()}, {rate} a step. {case.message}. {changes.site_remark(site)}"
    return case._replace(message=message.strip())


def _finding_case(finding: Finding, problem: _Problem) -> _Case:
    frame = frame_of(finding)
    lines = (
        frame.source.strip() if frame and frame.source else "",
        finding.cause,
        f"Fix: {finding.fix}",
        f"Predicted gain: {changes.gain_text(finding)}",
    )
    # CI systems follow a test by its name, so the name holds no line number.
    name = f"{finding.title}{f' in {frame.function}' if frame else ''} [{finding.id}]"
    return _Case(finding.rule, name, problem, changes.located_title(finding), lines)


def _document(cases: list[_Case]) -> str:
    counts = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    totals = {"tests": str(len(cases))} | {
        total: str(sum(case.problem == tag for case in cases)) for total, tag in counts.items()
    }
    root = ElementTree.Element("testsuites", name="syncscope")
    suite = ElementTree.SubElement(root, "testsuite", {"name": "syncscope", **totals, "time": "0"})
    for case in cases:
        names = {"classname": printable(f"syncscope.{case.group}"), "name": printable(case.name), "time": "0"}
        attributes = {"message": printable(case.message)} if case.problem else {}
        detail = ElementTree.SubElement(
            ElementTree.SubElement(suite, "testcase", names), case.problem or "system-out", attributes
        )
        detail.text = "\n".join(printable(line) for line in (case.message, *case.lines) if line)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'
