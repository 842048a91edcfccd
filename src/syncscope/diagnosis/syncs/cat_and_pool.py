"""The concatenation or pooling in whose path a sync sits. Those operators never wait; code next to them does."""

import re

from syncscope.diagnosis.syncs.site import Site

# Operators that only reshape, allocate or move what the next real one uses.
_PREPARING = re.compile(
    r"aten::(lift_fresh|detach_?|expand(_as)?|view|reshape|(un)?squeeze|select|slice|to|item|repeat|contiguous|t"
    r"|permute|transpose|flatten|resolve_\w+|(new_)?(empty|zeros|ones|full)(_like)?)$"
)
_POOLING_CODE = re.compile(r"(?i)(avg|max|mean|sum|add|global|roi|adaptive|graph)_?pool|pooling|pooler|^pool(_|$)")
_SCATTERS = ("aten::scatter_add", "aten::scatter_reduce", "aten::index_add")


def related_operator(site: Site) -> str | None:
    """Adjacency alone proves nothing, so the kind of sync has to fit what the operator takes."""
    following = next((op for op in site.next_ops if not _PREPARING.match(op)), "")
    reads_number, selects = site.op == "aten::item", site.within("nonzero")
    if following in ("aten::cat", "aten::concat", "aten::stack", "aten::hstack", "aten::vstack"):
        return following if site.uploads or selects else None
    if "pool" in following:
        return following if reads_number or selects else None
    if following.startswith(_SCATTERS) and reads_number and site.previous_ops[:1] == ("aten::max",):
        return following
    return None


def path_note(site: Site) -> str:
    related = related_operator(site)
    names = [frame.function for frame in site.place.stack[-4:]] + (site.place.module or "").split(".")[-1:]
    pooling = next((name for name in reversed(names) if _POOLING_CODE.search(name)), None)
    if related is None:
        return f" It sits in a pooling path ({pooling}); the pooling operator itself does not wait." if pooling else ""
    if "pool" in related or related.startswith(_SCATTERS):
        inside = f" of {pooling}" if pooling else ""
        return f" It sits in the pooling path{inside}, just before {related}, which itself does not wait."
    return f" It feeds the concatenation {related}, which itself does not wait."
