"""Words and figures that every format spells the same way."""

import re
from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from syncscope.findings.report import Finding, Frame, LibraryWaits, frame_of
from syncscope.findings.units import counted

# Control characters, line separators, bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_INSTALLED = re.compile(r".*(site|dist)-packages[/\\]")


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


def beneath_text(finding: Finding) -> str:
    """The library's frame and line, which tell apart the syncs under one line of the user's."""
    frame = finding.library_frame
    if frame is None or finding.location is None:
        return ""
    text = frame_text(replace(frame, file=_INSTALLED.sub("", frame.file)))
    return f"{text}: {frame.source}" if frame.source else text


def full_place_text(finding: Finding) -> str:
    return " → ".join(filter(None, [place_text(finding), beneath_text(finding)]))


def library_text(waits: LibraryWaits, findings: Sequence[Finding]) -> str:
    """All of one library's syncs in a line."""
    keys = set(waits.findings)
    members = [each for each in findings if each.id in keys]
    names = list(dict.fromkeys(map(_short_name, members)))
    where = ", ".join(names[:3]) + (", …" if len(names) > 3 else "")
    recurs = waits.syncs_per_step and any(each.steps_seen > 1 for each in members)
    often = f", {counted(waits.syncs_per_step, 'sync')} a step" if recurs else ""
    gain = "" if waits.predicted_speedup is None else f"; {speedup_text(waits.predicted_speedup)} more without them"
    is_guessed = any(each.fix_kind == "probably-deepspeed" for each in members)
    doubt = ". The trace has no Python stacks, so some may be yours." * is_guessed
    return f"{counted(len(members), 'place')} ({where}){often}{gain}{doubt}"


def _short_name(finding: Finding) -> str:
    is_custom = finding.op is not None and "::" in finding.op and not finding.op.startswith("aten::")
    return f"{finding.library_frame.function}()" if finding.library_frame and not is_custom else finding.op or ""


def figure(number: float) -> str:
    """A count or a rate, as `counted` spells it."""
    return counted(number, "").partition(" ")[0]


def date_text(recorded_at: str | None) -> str:
    """In this machine's time zone."""
    return datetime.fromisoformat(recorded_at).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z") if recorded_at else ""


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


def sparkline(values: Sequence[float]) -> str:
    """From zero to the highest value."""
    top = max(values, default=0) or 1
    return "".join("▁▂▃▄▅▆▇█"[max(min(int(8 * value / top), 7), 0)] for value in values)
