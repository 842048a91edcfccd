"""Sorts digests into profiling cycles, each with at most one trace for a rank."""

from collections.abc import Sequence

from syncscope.analysis.files import displayed
from syncscope.analysis.job.digest import Digest
from syncscope.findings.report import Notice
from syncscope.findings.units import rank_list


def split_cycles(digests: Sequence[Digest]) -> tuple[list[list[Digest]], list[Notice]]:
    """Cycles in time order, each in rank order. Duplicates are left out, with a warning."""
    kept: list[Digest] = []
    warnings: list[Notice] = []
    latest: dict[int, Digest] = {}
    for digest in sorted(digests, key=lambda each: (each.origin_ns, len(each.file), each.file)):
        earlier = latest.get(digest.rank)
        if (
            earlier
            and digest.origin_ns < earlier.origin_ns + int(earlier.finished[-1])
            and digest.step_numbers[0] in earlier.step_numbers
        ):
            message = f"{digest.file} is rank {digest.rank} at the same time as {earlier.file}, and is left out."
            warnings.append(Notice(code="duplicate-rank", message=displayed(message)))
        else:
            kept.append(digest)
            latest[digest.rank] = digest

    cycles: list[dict[int, Digest]] = []
    open_cycle: dict[tuple[int | None, int | None], dict[int, Digest]] = {}
    for digest in kept:
        # Step numbers run on from one cycle to the next, which is surer than the hosts' clocks.
        key = (digest.report.world_size, digest.step_numbers[0] if len(kept) > len(latest) else None)
        if key not in open_cycle or digest.rank in open_cycle[key]:
            cycles.append({})
            open_cycle[key] = cycles[-1]
        open_cycle[key][digest.rank] = digest

    for number, cycle in enumerate(cycles):
        expected = max(max(each.report.world_size or 0, each.rank + 1) for each in cycle.values())
        if len(cycle) < expected < 1 << 22:
            missing = rank_list([rank for rank in range(expected) if rank not in cycle])
            where = f" of cycle {number}" if len(cycles) > 1 else ""
            message = (
                f"No trace for rank {missing}{where}. The report is on the other {len(cycle)}; a missing one may be "
                "the late one."
            )
            warnings.append(Notice(code="missing-ranks", message=message))
    return [[cycle[rank] for rank in sorted(cycle)] for cycle in cycles], warnings
