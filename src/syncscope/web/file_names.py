"""Names for what is uploaded and downloaded."""

import re
import unicodedata
from collections.abc import Sequence

from syncscope.render.plain import printable

NAME_LENGTH = 160
_TRACE_SUFFIXES = re.compile(r"(?:\.(?:pt|trace|json|xplane|pb|sqlite|gz|zst|bz2|xz|zip))+(?= |$)", re.IGNORECASE)
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def base_name(sent: str) -> str:
    return printable(re.split(r"[/\\]", sent)[-1])[-NAME_LENGTH:] or "trace"


def distinct_file_names(names: Sequence[str]) -> tuple[str, ...]:
    taken: dict[str, str] = {}
    for safe in map(_safe, names):
        unique, copies = safe, 1
        while unique.casefold() in taken:
            copies += 1
            unique = f"copy{copies}-{safe}"
        taken[unique.casefold()] = unique
    return tuple(taken.values())


def download_name(title: str, ending: str) -> str:
    return _safe(f"{_TRACE_SUFFIXES.sub('', title)}.{ending}")


def _safe(name: str) -> str:
    """On every system. Letters and digits of any script stay: a name may be all that tells the rank."""
    kept = "".join(
        each if each in "._-" or unicodedata.category(each)[0] in "LMN" else " "
        for each in unicodedata.normalize("NFC", name)
    )
    safe = "_".join(kept.split()).encode()[-NAME_LENGTH:].decode(errors="ignore").strip(".-") or "trace"
    return f"_{safe}" if _WINDOWS_DEVICE.match(safe) else safe
