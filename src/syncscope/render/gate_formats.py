"""Every format of `check` and of `diff`, for the commands and for Python."""

from collections.abc import Callable

from syncscope.errors import SyncscopeError
from syncscope.findings.document import Report, encode_json
from syncscope.gate.diff import Diff
from syncscope.gate.result import GateResult
from syncscope.render import csv, junit, markdown, sarif
from syncscope.render.terminal import DEFAULT_WIDTH
from syncscope.render.text.changes import render_check_text, render_diff_text


def render_check(
    result: GateResult, report: Report, format_name: str, width: int = DEFAULT_WIDTH, color: bool = False
) -> str:
    return _in_format(
        format_name,
        text=lambda: render_check_text(result, width, color),
        json=lambda: encode_json(result).decode(),
        markdown=lambda: markdown.render_check_markdown(result),
        sarif=lambda: sarif.render_sarif(report, result),
        junit=lambda: junit.render_check_junit(result),
        csv=lambda: csv.render_check_csv(result),
    )


def render_diff(diff: Diff, format_name: str, width: int = DEFAULT_WIDTH, color: bool = False) -> str:
    return _in_format(
        format_name,
        text=lambda: render_diff_text(diff, width, color),
        json=lambda: encode_json(diff).decode(),
        markdown=lambda: markdown.render_diff_markdown(diff),
        csv=lambda: csv.render_diff_csv(diff),
    )


def _in_format(format_name: str, **renderers: Callable[[], str]) -> str:
    if format_name not in renderers:
        raise SyncscopeError(f"unknown format {format_name!r}; the formats are {', '.join(renderers)}")
    return renderers[format_name]()
