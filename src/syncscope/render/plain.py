"""Words and figures that every format spells the same way."""

import re

from syncscope.findings.report import Finding, Frame, frame_of

# Control characters, line separators, bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Untrusted text as one line that cannot steer a terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def frame_text(frame: Frame) -> str:
    if frame.exact:
        return f"{frame.file}:{frame.line} in {frame.function}"
    return f"{frame.function}(), defined at {frame.file}:{frame.line}"


def place_text(finding: Finding) -> str:
    """The best that the trace tells of where a finding is; empty where it has no place."""
    if frame := frame_of(finding):
        return frame_text(frame)
    parts = [
        finding.op,
        finding.after_op and f"after {finding.after_op}",
        finding.scopes and f"in {finding.scopes[-1]}",
    ]
    return " ".join(part for part in parts if isinstance(part, str))


def speedup_text(speedup: float | None) -> str:
    return "unknown" if speedup is None else f"{speedup:.2f}x"


def shortened(name: str, most: int = 60) -> str:
    """A C++ kernel name without its return type, namespaces and arguments."""
    # CUTLASS wraps every kernel in one template, whose argument is the telling part.
    name = re.sub(r"^void cutlass\w*::Kernel2?<([\w:]+).*", r"\1", name)
    if name.startswith("void ") or "<" in name[1:] or ("::" in name and name.endswith(")")):
        bare = re.split(r"[<(]", name.removeprefix("void ").replace("(anonymous namespace)::", ""), maxsplit=1)[0]
        name = bare.rpartition("::")[2] or name
    return name if len(name) <= most else f"{name[: most - 1]}…"
