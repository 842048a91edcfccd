"""Every format of `syncscope analyze`. Each is imported when it is asked for."""

import importlib
from typing import TYPE_CHECKING

from syncscope.errors import SyncscopeError
from syncscope.findings.document import encode_json

if TYPE_CHECKING:
    from syncscope.analysis import Analysis

FORMATS = ("text", "json", "html", "markdown", "sarif", "junit", "csv")


def render(analysis: "Analysis", format_name: str) -> str:
    if format_name not in FORMATS:
        raise SyncscopeError(f"there is no format '{format_name}'; choose from {', '.join(FORMATS)}")
    if format_name == "json":
        return encode_json(analysis.report).decode()
    renderer = getattr(importlib.import_module(f"syncscope.render.{format_name}"), f"render_{format_name}")
    text: str = renderer(analysis if format_name == "html" else analysis.report)
    return text
