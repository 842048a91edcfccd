"""What a file's name tells."""

import re

_RANK = re.compile(r"(?i)(?<![a-z])(?:rank|worker)[-_.=]?(\d{1,7})(?!\d)")


def rank_in_name(path: str) -> int | None:
    """From the file's own name, or else from its folder's."""
    for part in re.split(r"[/\\]", path)[:-3:-1]:
        if match := _RANK.search(part):
            return int(match[1])
    return None


def displayed(text: str) -> str:
    """A file name need not be valid UTF-8, but a report must."""
    return text.encode(errors="replace").decode()
