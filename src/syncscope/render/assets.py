"""The front end's files, joined into one script and one style sheet with no build step."""

import base64
import gzip
import hashlib
import posixpath
import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import msgspec

_STATIC = files("syncscope.render") / "static"
_STYLE_SHEETS = ("base.css", "report.css", "charts.css", "uploads.css")
_IMPORT = re.compile(r'^import \{[^}]*\} from "([\w./-]+\.js)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async function|function|class|const) (\w+))", re.MULTILINE)
_ICON = (
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E"
    "%3Cpath d='M1 2h9v5H1z' fill='%233b6fd4'/%3E%3Cpath d='M6 9h9v5H6z' fill='%231f9d74'/%3E%3C/svg%3E"
)


@cache
def script(entry: str) -> str:
    """An entry module after all that it imports. Modules use named imports only, and no two export one name."""
    parts: dict[str, str] = {}
    entry = f"entries/{entry}"

    def add(name: str) -> None:
        source = (_STATIC / name).read_text(encoding="utf-8")
        for relative in _IMPORT.findall(source):
            imported = posixpath.normpath(posixpath.join(posixpath.dirname(name), relative))
            if imported not in parts:
                add(imported)
        body = _IMPORT.sub("", source)
        if name != entry:
            exported = ", ".join(_EXPORT.findall(body))
            body = f"const {{ {exported} }} = (() => {{\n{_EXPORT.sub('', body)}return {{ {exported} }};\n}})();\n"
        parts[name] = body

    add(entry)
    return "".join(parts.values())


@cache
def styles() -> str:
    return "".join((_STATIC / "styles" / name).read_text(encoding="utf-8") for name in _STYLE_SHEETS)


def page(head: str) -> str:
    """The empty page that the script fills."""
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<title>syncscope</title><link rel="icon" href="{_ICON}">\n{head}\n</head>'
        "<body><noscript>This syncscope report needs JavaScript.</noscript></body></html>\n"
    )


def packed(data: object) -> bytes:
    return gzip.compress(msgspec.json.encode(data), compresslevel=5, mtime=0)


def self_contained(entry: str, data: Mapping[str, bytes]) -> str:
    """A page that needs no other file. `data` is packed, and the script finds it by its key."""
    code, sheet = script(entry), styles()
    policy = f"default-src 'none'; img-src data:; script-src {_hash(code)}; style-src {_hash(sheet)}"
    # In Base64, no name in the trace can end the element that holds it.
    blocks = [f'<script type="text/plain" id="{key}">{base64.b64encode(data[key]).decode()}</script>' for key in data]
    head = [f'<meta http-equiv="Content-Security-Policy" content="{policy}">', f"<style>{sheet}</style>", *blocks]
    return page("\n".join([*head, f'<script type="module">{code}</script>']))


def _hash(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"
