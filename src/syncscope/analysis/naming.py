"""Finding ids. Baselines and settings store them, so what goes into one must never change."""

import hashlib
from collections import Counter

from syncscope.findings.report import HOST_SYNC, Finding
from syncscope.rules.base import Diagnosis


def assign_ids(diagnoses: list[Diagnosis]) -> dict[str, Diagnosis]:
    """Findings that differ only by line are numbered in the order of their lines. The given order is kept."""
    seen: Counter[str] = Counter()
    for finding in sorted((each.finding for each in diagnoses), key=_lines):
        stem = fingerprint(finding)
        seen[stem] += 1
        finding.id = stem if seen[stem] == 1 else f"{stem}-{seen[stem]}"
    return {each.finding.id: each for each in diagnoses}


def _lines(finding: Finding) -> list[int]:
    return [frame.line for frame in (finding.location, finding.library_frame) if frame]


def fingerprint(finding: Finding) -> str:
    parts = [finding.rule]
    if finding.category == HOST_SYNC:
        parts += [finding.op or "", finding.related_op or "", *finding.scopes]
        for frame in (finding.location, finding.library_frame):
            parts += [frame.file.replace("\\", "/").rpartition("/")[2], frame.function] if frame else ["", ""]
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:8]
