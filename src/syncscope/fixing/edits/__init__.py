"""One file for each kind of edit. A writer gives an `Edit`, or raises `DeclinedError`."""

from collections.abc import Callable

from syncscope.findings.report import Finding
from syncscope.fixing.changes import Edit, Request
from syncscope.fixing.edits import (
    constants,
    graphs,
    indices,
    layout,
    logged_values,
    meters,
    optimizers,
    rare_logging,
    sampling,
    settings,
    switches,
    uploads,
    waits,
    workers,
)

Writer = Callable[[Request], Edit]

# By a fix's kind, or by its entry in the catalogue
_WRITERS: dict[str, Writer] = {
    "pin-loader-and-upload": uploads.upload_without_waiting,
    "pin-and-upload": uploads.upload_without_waiting,
    "non-blocking-upload": uploads.upload_without_waiting,
    "pin-loader": uploads.upload_without_waiting,
    "torch_geometric/batch-upload": uploads.upload_without_waiting,
    "lightning/batch-upload": uploads.pin_every_loader,
    "constant-once": constants.fill_on_gpu,
    "index-on-gpu": indices.upload_index_once,
    "some-index-on-gpu": indices.upload_index_once,
    "sum-on-gpu": lambda request: (meters.defer if meters.fits(request) else logged_values.defer)(request),
    "collect-on-gpu": logged_values.defer,
    "defer-read": lambda request: (meters.defer if meters.fits(request) else logged_values.defer)(request),
    "log-rarely": rare_logging.log_rarely,
    "remove-synchronize": waits.remove_synchronize,
    "remove-empty-cache": waits.remove_empty_cache,
    "add-workers": workers.add_workers,
    "more-workers": workers.add_workers,
    "persistent-workers": workers.keep_workers,
    "fused-optimizer": optimizers.fuse,
    "torch/grad-scaler": optimizers.fuse,
    "torch/tensor-rate": optimizers.fuse,
    "lightning/grad-scaler": optimizers.fuse,
    "foreach-optimizer": optimizers.use_foreach,
    "allow-tf32": switches.allow_tf32,
    "cudnn-attention-off": switches.cudnn_attention_off,
    "autotuning-off": switches.autotuning_off,
    "skip-argument-checks": switches.argument_checks_off,
    "torch/distribution-checks": switches.argument_checks_off,
    "torch/normal-sample": sampling.sample_without_check,
    "channels-last": layout.channels_last,
    "static-cache": settings.static_cache,
    "transformers/generate-mask": settings.static_cache,
    "whole-step-graph": graphs.compile_model,
    "cuda-graph": graphs.compile_model,
    "cuda-graph-with-accumulation": graphs.compile_model,
}


def writer_for(finding: Finding) -> Writer | None:
    if known := _WRITERS.get(finding.fix_parameters.get("entry") or finding.fix_kind or ""):
        return known
    return settings.from_catalogue if "targets" in finding.fix_parameters else None
