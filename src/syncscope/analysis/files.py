"""Files as a report names them."""

from syncscope.read.filenames import rank_in_name

__all__ = ["displayed", "rank_in_name"]


def displayed(text: str) -> str:
    """A file name need not be valid UTF-8, but a report must."""
    return text.encode(errors="replace").decode()
