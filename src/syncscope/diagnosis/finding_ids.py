"""Finding ids. Baselines and settings store them, so what goes into one must never change."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from syncscope.diagnosis.rule import Diagnosis
from syncscope.findings.report import HOST_SYNC
from syncscope.graph.attribution.code_locations import Place


class Signature(Struct, frozen=True):
    """What an id is made from. Only a sync has an `op`."""

    rule: str
    op: str | None = None
    related_op: str | None = None
    place: Place = field(default_factory=Place)

    @property
    def stem(self) -> str:
        parts = [self.rule]
        if self.op is not None:
            parts += [self.op, self.related_op or "", *self.place.scopes]
            for frame in (self.place.location, self.place.library_frame):
                parts += [frame.file.replace("\\", "/").rpartition("/")[2], frame.function] if frame else ["", ""]
        return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:8]

    @property
    def lines(self) -> list[int]:
        return [frame.line for frame in (self.place.location, self.place.library_frame) if frame]


def number_alike(signatures: Sequence[Signature]) -> list[str]:
    """Findings that differ only by line are numbered in the order of their lines."""
    seen: Counter[str] = Counter()
    ids = {}
    for at in sorted(range(len(signatures)), key=lambda at: signatures[at].lines):
        stem = signatures[at].stem
        seen[stem] += 1
        ids[at] = stem if seen[stem] == 1 else f"{stem}-{seen[stem]}"
    return [ids[at] for at in range(len(signatures))]


def identify(diagnoses: Sequence[Diagnosis]) -> dict[str, Diagnosis]:
    """In the given order. A sync that the first release named alike keeps the number that it had there."""
    signatures = [
        Signature(
            each.rule.name, (each.op or "") if each.rule.category == HOST_SYNC else None, each.related_op, each.place
        )
        for each in diagnoses
    ]
    identified: dict[str, Diagnosis] = {}
    for diagnosis, signature, name in zip(diagnoses, signatures, number_alike(signatures), strict=True):
        former = diagnosis.formerly
        if former and former.id.startswith(signature.stem) and former.id not in identified:
            identified[former.id] = replace(diagnosis, formerly=None)
        else:
            identified[name if name not in identified else f"{name}-{len(identified)}"] = diagnosis
    return identified
