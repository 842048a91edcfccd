"""Every format of `syncscope analyze`. Each is imported when it is asked for."""

import pkgutil
from typing import TYPE_CHECKING

from syncscope.errors import SyncscopeError
from syncscope.findings.document import encode_json

if TYPE_CHECKING:
    from syncscope.analysis import Analysis

FORMATS = ("text", "json", "html", "markdown", "sarif", "junit", "csv")
_MODULES = {"text": "text.report"}  # The others have the format's name.


def render(analysis: "Analysis", format_name: str) -> str:
    if format_name not in FORMATS:
        raise SyncscopeError(f"there is no format '{format_name}'; choose from {', '.join(FORMATS)}")
    if format_name == "json":
        return encode_json(analysis.report).decode()
    renderer = pkgutil.resolve_name(f"syncscope.render.{_MODULES.get(format_name, format_name)}:render_{format_name}")
    text: str = renderer(analysis if format_name == "html" else analysis.report)
    return text
