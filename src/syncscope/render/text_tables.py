"""The terminal report's evidence. Unless everything is asked for, a table shows only where it has something to say."""

from collections.abc import Iterator
from statistics import fmean

from rich.console import RenderableType

from syncscope.findings.document import Report
from syncscope.findings.job import Job, RankSummary
from syncscope.findings.report import IdleCause, TraceReport, Transfer
from syncscope.findings.units import ms, size
from syncscope.render.plain import shortened, speedup_text
from syncscope.render.terminal import heading, table
from syncscope.render.text_parts import part_tables

_ROWS = 6
_MOST_RANKS = 16
_NOTABLE_SHARE = 0.05
_BAR = 24
_IDLE_WORDS: dict[IdleCause, str] = {
    "sync": "after syncs",
    "launch-queue": "after the full launch queue",
    "input": "waiting for data",
    "host-work": "waiting for host work",
    "launch-latency": "between launch and start",
    "communication": "waiting for other ranks",
    "requests": "with no request to serve",
    "unknown": "for no visible reason",
}


def evidence_tables(trace: TraceReport, everything: bool) -> Iterator[RenderableType]:
    most = None if everything else _ROWS
    whole = sum(max(step.duration_ms, step.period_ms or 0) for step in trace.step_details)
    notable = 0 if everything else _NOTABLE_SHARE * whole
    yield from _step_kinds(trace)
    yield from part_tables(trace, everything)
    if trace.verdict.bound != "unknown" and (everything or (trace.gpu_idle_share or 0) > _NOTABLE_SHARE):
        yield from _idle(trace, most)

    # A short region that blocks is what a timer gets wrong, so it shows sooner.
    if regions := [each for each in trace.regions if max(each.host_ms, each.gpu_ms, 5 * each.blocked_ms) > notable][
        :most
    ]:
        yield heading("Regions", "for one pass through each")
        rows = [
            (
                shortened(each.name, 40),
                *(ms(total / each.count) for total in (each.host_ms, each.blocked_ms, each.gpu_ms)),
            )
            for each in regions
        ]
        yield table(["", "a timer reads", "of that, blocked", "GPU time caused"], rows)

    if transfers := [
        each
        for each in trace.transfers
        if max(each.host_ms * each.blocking, each.copy_ms) > notable and (everything or each.bytes > 64 * each.count)
    ][:most]:
        yield heading("Transfers", "for one copy of each")
        rows = [
            (
                _copy_label(each),
                size(each.bytes / each.count),
                *(ms(total / each.count) for total in (each.waiting_ms, each.staging_ms, each.copy_ms)),
                "" if each.gb_per_s is None else f"{each.gb_per_s:.1f}",
            )
            for each in transfers
        ]
        yield table(["", "size", "waiting", "staging", "copy", "GB/s"], rows)

    between_gpus = any(each.direction == "peer" for each in trace.transfers)
    if len(trace.devices) > 1 or between_gpus or (everything and trace.devices):
        yield from _devices(trace, most)
    if everything or trace.verdict.bound == "gpu":
        yield from _top("Top kernels", trace, kernels=True, most=most and 3)
    if everything or trace.verdict.bound == "unknown":
        yield from _top("Top operators", trace, kernels=False, most=most)


def _step_kinds(trace: TraceReport) -> Iterator[RenderableType]:
    if trace.step_kinds:
        yield heading("Kinds of step", "each as if it were the whole loop")
        rows = [
            (
                kind.name,
                f"{len(kind.steps):,}",
                f"{kind.time_share:.0%}",
                "" if kind.step_ms is None else ms(kind.step_ms),
                kind.verdict.bound,
                speedup_text(kind.reachable_speedup),
            )
            for kind in trace.step_kinds
        ]
        yield table(["", "steps", "of the time", "step", "limited by", "with syncs fixed"], rows, text_columns=(0, 4))


def _copy_label(transfer: Transfer) -> str:
    memory = transfer.memory if transfer.memory != "unknown" else ""
    return ", ".join(
        filter(None, [transfer.direction, memory, transfer.scope and f"in {shortened(transfer.scope, 24)}"])
    )


def _idle(trace: TraceReport, most: int | None) -> Iterator[RenderableType]:
    steps = [step for step in trace.step_details if step.period_ms is not None] or trace.step_details
    totals: dict[str, float] = {}
    numbers = {each.id: each.number for each in trace.findings if each.fix_owner != "library"}
    for share in (share for step in steps for share in step.idle):
        words = f"after sync #{numbers[share.finding]}" if share.finding in numbers else _IDLE_WORDS[share.cause]
        totals[words] = totals.get(words, 0) + share.ms / len(steps)
    whole = sum(totals.values())
    ordered = sorted(totals.items(), key=lambda item: -item[1])
    if rows := [(words, ms(time), "█" * round(_BAR * time / whole)) for words, time in ordered if time > whole / 100]:
        yield heading("Why the GPU was idle", f"{'in all' if trace.step_source == 'none' else 'a step'}, as recorded")
        yield table(["", "", ""], rows[:most], text_columns=(0, 2))


def _devices(trace: TraceReport, most: int | None) -> Iterator[RenderableType]:
    yield heading("Devices", "over the whole trace")
    rows = [
        (
            f"gpu{each.index}",
            ms(each.busy_ms),
            ms(each.idle_ms),
            size(each.peak_memory_bytes) if each.peak_memory_bytes else "-",
        )
        for each in trace.devices
    ]
    yield table(["", "busy", "idle", "peak memory"], rows)
    if any(each.bytes for each in trace.traffic):
        routes = sorted(trace.traffic, key=lambda each: -each.bytes)
        left_out = len(routes) - len(routes[:most])
        yield heading("Bytes copied", f"and {left_out} more routes under --all" if left_out else "")
        yield table(
            ["", "copies", "size"],
            [(f"{each.source} → {each.destination}", f"{each.count:,}", size(each.bytes)) for each in routes[:most]],
        )


def _top(title: str, trace: TraceReport, kernels: bool, most: int | None) -> Iterator[RenderableType]:
    if times := (trace.top_kernels if kernels else trace.top_operators)[:most]:
        yield heading(title, "over the whole trace")
        yield table(["", "calls", "time"], [(shortened(each.name), f"{each.count:,}", ms(each.ms)) for each in times])


def rank_table(report: Report, job: Job, everything: bool) -> Iterator[RenderableType]:
    def mean(rank: RankSummary, part: str) -> float:
        return fmean(getattr(step, part) for step in rank.steps) if rank.steps else 0

    ranks = job.ranks
    if len(ranks) > _MOST_RANKS and not everything:
        by_waiting = sorted(ranks, key=lambda rank: mean(rank, "waiting_ms"))
        ranks = [*by_waiting[: _MOST_RANKS // 2], *by_waiting[-_MOST_RANKS // 2 :]]
    several_cycles = len({rank.cycle for rank in job.ranks}) > 1
    yield heading(
        "Ranks", "a step, as recorded" + ("; those that wait least and most" if len(ranks) < len(job.ranks) else "")
    )
    rows = [
        (
            f"rank {rank.rank}" + (f", cycle {rank.cycle}" if several_cycles else ""),
            *(ms(mean(rank, part)) for part in ("duration_ms", "overlapped_ms", "exposed_ms", "waiting_ms")),
            f"{report.traces[rank.trace].host_syncs_per_step:.3g}",
            "← late" if rank.rank in job.straggler_ranks else "",
        )
        for rank in ranks
    ]
    headers = ["", "step", "comm. overlapped", "comm. exposed", "waiting for others", "syncs", ""]
    yield table(headers, rows, text_columns=(0, 6))
