"""Advice that fits the GPU and the optimizer that the trace shows."""

import re

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.optimizer import unfused_update
from syncscope.fixes.launches import fused_optimizer
from syncscope.fixes.manual import scalers
from syncscope.fixes.recipe import Fix

_BEFORE_AMPERE = re.compile(r"\b([VP]100|T4G?|P4|P40|K80|M60)(\b|S)|TITAN (V|X|RTX)|RTX 20\d0\b(?! Ada)|Quadro|GTX")


def lacks_bf16(context: Context) -> bool:
    return any(map(_BEFORE_AMPERE.search, context.graph.trace.device_names.values()))


def fix_for_scaler(context: Context) -> Fix | None:
    """None where both a fused optimizer and bfloat16 may do."""
    update = context.once(unfused_update)
    if update is None or update.can_fuse:
        return fused_optimizer.FUSE_FOR_FP16() if lacks_bf16(context) else None
    is_refused = update.name in fused_optimizer.FUSABLE
    why = "Lightning cannot clip for a fused optimizer" if is_refused else f"{update.name} has no fused form"
    return (scalers.KEEP_SCALER if lacks_bf16(context) else scalers.DROP_SCALER)(why=why)
