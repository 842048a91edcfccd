"""All writers, and the changes that they offer for a report."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from syncscope.findings.report import Finding
from syncscope.fixes.change import Change
from syncscope.fixes.kernels import channels_last, fused_attention, mixed_precision, tf32
from syncscope.fixes.launches import compiled_model, foreach_average, fused_optimizer, static_cache, trainer_graphs
from syncscope.fixes.loading import lasting_workers, workers
from syncscope.fixes.switches import (
    anomaly_detection,
    autotuning,
    checkpointing,
    cudnn_attention,
    distributed_switches,
    needless_work,
    one_thread,
)
from syncscope.fixes.syncs import (
    argument_checks,
    constants,
    deferred_reads,
    empty_cache,
    indices,
    library_settings,
    metric_update,
    rare_checks,
    rare_logging,
    synchronize,
    uploads,
)
from syncscope.fixes.whole_step import writer as whole_step
from syncscope.fixes.writing import Request, Writer
from syncscope.source.edits import DeclinedError

# Where two change the same text, the earlier is the one to prefer.
WRITERS: tuple[Writer, ...] = (
    whole_step.WRITER,
    uploads.WRITER,
    uploads.TRAINER_WRITER,
    uploads.ACCELERATE_WRITER,
    constants.BUFFER_WRITER,
    constants.WRITER,
    indices.WRITER,
    deferred_reads.WRITER,
    rare_logging.WRITER,
    deferred_reads.LOGGING_WRITER,
    rare_checks.WRITER,
    synchronize.WRITER,
    empty_cache.WRITER,
    argument_checks.WRITER,
    argument_checks.SAMPLING_WRITER,
    metric_update.WRITER,
    library_settings.LOGGED_NUMBER_WRITER,
    workers.WRITER,
    workers.NO_WORKERS_WRITER,
    lasting_workers.WRITER,
    one_thread.WRITER,
    fused_optimizer.WRITER,
    fused_optimizer.FOREACH_WRITER,
    foreach_average.WRITER,
    tf32.WRITER,
    mixed_precision.WRITER,
    fused_attention.WRITER,
    cudnn_attention.WRITER,
    channels_last.WRITER,
    static_cache.WRITER,
    autotuning.WRITER,
    anomaly_detection.WRITER,
    checkpointing.WRITER,
    distributed_switches.BARRIER_WRITER,
    *needless_work.WRITERS,
    compiled_model.GRAPHS_WRITER,
    compiled_model.WRITER,
    trainer_graphs.WRITER,
    whole_step.COMPILED_WRITER,
)


@dataclass
class Offers:
    changes: list[Change] = field(default_factory=list)  # Of every safety, in the findings' order, then the unasked
    declined: list[tuple[Finding, str]] = field(default_factory=list)  # The reason is empty where there is no writer.


def offers(request: Request, findings: Sequence[Finding], *, unasked: bool = True) -> Offers:
    """Each change applies alone. Raises FileError for a file that cannot be read or parsed."""
    found = Offers()
    asked: list[Writer] = []
    for finding in findings:
        reasons, is_answered = [], False
        for part in (finding, *finding.symptoms):
            for writer in [each for each in WRITERS if each.fits(part)] or [library_settings.WRITER]:
                asked.append(writer)
                try:
                    change = _offer(found.changes, writer, replace(request, finding=part))
                except DeclinedError as error:
                    reasons.append(str(error))
                    continue
                is_answered = True
                change.findings += [finding] * (finding not in change.findings)
        if not is_answered:
            found.declined.append((finding, next(filter(None, reasons), "")))
    for writer in WRITERS if unasked and request.facts else ():
        if writer.unasked and writer not in asked:
            with suppress(DeclinedError):
                _offer(found.changes, writer, request)
    return found


def _offer(changes: list[Change], writer: Writer, request: Request) -> Change:
    change = writer.write(request)
    if not change.edits and not change.options:
        raise DeclinedError("the program has that setting already")
    for each in changes:
        if (each.edits, each.options) == (change.edits, change.options):
            return each
    request.project.edited(change.edits)
    changes.append(change)
    return change
