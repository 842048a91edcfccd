"""What is known of each trace, as stored in a folder of reports. Add fields with defaults, and never remove one."""

from typing import Literal

from msgspec import Struct

INDEX_VERSION = 1


class Entry(Struct, kw_only=True):
    """One trace, at the size and time that it had when it was read."""

    schema_version: int = INDEX_VERSION
    trace: str  # Relative to the log directory
    size: int
    modified_ns: int
    state: Literal["reported", "cut-off", "waiting", "failed"]
    message: str  # The verdict, or the problem
    retry: bool = False  # The failure may not be the file's fault, so the next start tries again
    reports: dict[str, str] = {}  # By format, relative to the folder of reports
    rank: int | None = None
    bound: str | None = None
    step_ms: float | None = None
    host_syncs_per_step: float | None = None
    predicted_speedup: float | None = None


class Index(Struct, kw_only=True):
    """Newest trace first."""

    schema_version: int = INDEX_VERSION
    traces: list[Entry]
