"""The tally of what was wrong with a file, and the warnings that it becomes."""

from collections import Counter
from dataclasses import dataclass, field, replace
from enum import Enum

from syncscope.findings.units import counted
from syncscope.trace import Anomaly


class Repair(Enum):
    """A fault that loses nothing. The value names it in the warning."""

    BARE_QUOTE = "strings with unescaped quotes"
    KEY_QUOTE = "keys that lost a quote"
    CONTROL_CHARACTER = "strings with raw line breaks or control characters"
    BACKSLASH = "strings with unescaped backslashes"
    ENCODING = "strings with invalid Unicode"
    NON_FINITE = "non-finite or huge numbers"
    NUMBER_FORMAT = "numbers with a decimal comma or another format that JSON lacks"
    QUOTED_NUMBER = "quoted numbers"
    BAD_VALUE = "missing or malformed values"
    PUNCTUATION = "missing or extra commas"
    UNCLOSED_ARRAY = "unclosed event lists"
    STRAY_TEXT = "ignored text before or after the trace"


@dataclass(slots=True)
class Damage:
    repairs: Counter[Repair] = field(default_factory=Counter)
    lost_events: int = 0
    unpaired_events: int = 0
    cut: str | None = None  # Why the data ends early
    lost_zip_index: bool = False
    events_cut: bool = False  # The cut fell before the end of the event list

    def note_corruption(self, error: BaseException | None) -> None:
        self.cut = f"The compressed data is corrupt ({error})"

    def take(self, is_last: bool) -> "Damage":
        """What concerns the trace that was just read, so that the tally starts anew for the next in the file."""
        own = replace(self, cut=self.cut if is_last else None)
        self.repairs, self.lost_events, self.unpaired_events = Counter(), 0, 0
        return own

    def anomalies(self, has_gpu_work: bool) -> list[Anomaly]:
        found = []
        if self.events_cut and not has_gpu_work:
            message = f"{self.cut}, and the part that is left holds no GPU work. Copy or export it again."
            found.append(Anomaly("truncated", message, True, "the file is cut off before any GPU work"))
        elif self.events_cut:
            message = f"{self.cut}. The report covers only the part that is whole."
            found.append(Anomaly("truncated", message, lowers_confidence=True))
        elif self.lost_zip_index:
            message = "The zip is cut off or its index is out of reach, so only its first member was read."
            found.append(Anomaly("truncated", message))
        elif self.cut:
            found.append(Anomaly("truncated", f"{self.cut}, after the last event. Only metadata can be missing."))
        if total := self.repairs.total():
            kinds = "; ".join(f"{kind.value}: {self.repairs[kind]:,}" for kind in Repair if self.repairs[kind])
            found.append(Anomaly("repaired", f"Made {counted(total, 'repair')} to read this file ({kinds})."))
        if self.lost_events:
            message = f"Skipped {counted(self.lost_events, 'part')} of the event list that could not be repaired."
            found.append(Anomaly("unreadable-events", message, lowers_confidence=True))
        if self.unpaired_events:
            message = f"Dropped {counted(self.unpaired_events, 'begin or end event')} with no partner."
            found.append(Anomaly("unpaired-events", message, lowers_confidence=True))
        return found
