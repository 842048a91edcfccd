"""Untrusted text inside Markdown: it must not format, link, mention anyone or leave its table cell."""

import re

from syncscope.render.plain import printable

_PUNCTUATION = re.compile(r"[\\`*_\[\]<>&~$#!{}]")
# Escapes do not stop GitHub or GitLab from linking these, and a code span does.
_LINKED = re.compile(r"@|://|www\.|[#!&$~][\w\"]|%[\d\"]|\bGH-\d|(?<![\w:]):[\w+-]+:", re.IGNORECASE)
_CODE_OR_WORD = re.compile(r"`([^`]+)`|[^\s`]+|`")
_PIPE = "&#124;"  # Renderers disagree about a backslash before a pipe in a code span


def code(text: str, limit: int = 200) -> str:
    return _PIPE.join(_span(part) for part in _clip(text, limit).split("|"))


def prose(text: str, limit: int = 1000) -> str:
    """Keeps the text's own `code spans`. The result must not begin a line."""
    escaped = _CODE_OR_WORD.sub(_token, _clip(text, limit))
    return escaped.replace("`\0`", "` `").replace("\0", "")


def _token(match: re.Match[str]) -> str:
    # The closing NUL lets `prose` keep two spans from running together.
    if match[1] or _LINKED.search(match[0]):
        return code(match[1] or match[0], limit=len(match[0])) + "\0"
    return _PUNCTUATION.sub(r"\\\g<0>", match[0]).replace("|", _PIPE).replace("\\`", "&#96;")


def _span(text: str) -> str:
    if not text.strip():
        return text
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    pad = " " if text[0] in "` " or text[-1] in "` " else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def _clip(text: str, limit: int) -> str:
    text = printable(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"
