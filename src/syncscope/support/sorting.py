"""The order in which people expect names."""

import re


def natural_order(name: str) -> tuple[str, str]:
    """A sort key that puts rank2 before rank10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), name), name
