"""Keeps an optimizer's checkpoints usable with and without channels_last.

A fused optimizer walks its state and the weights in the order of their memory. `fused=True` travels in a checkpoint.
"""

import ast
import re

from syncscope.fixes.change import Change
from syncscope.fixes.launches.fused_optimizer import FUSABLE
from syncscope.fixes.program import models
from syncscope.fixes.writing import Request
from syncscope.recorded.facts import Optimizer
from syncscope.source import editing, scopes, syntax
from syncscope.source.edits import DeclinedError
from syncscope.source.python import file_of, text_of

MIXED_STRIDES = "A fused optimizer that resumes a checkpoint of the other layout can train wrongly, with no error."

_PORTABLE = '''

def NAME(optimizer):
    """Saves its state in the usual layout, and loads it in the weights'. A fused optimizer needs the two alike."""

    def four_dimensional(state):
        return [(name, each) for name, each in state.items() if torch.is_tensor(each) and each.dim() == 4]

    def on_save(_, saved):
        for key, state in saved["state"].items():
            usual = {name: each.clone(memory_format=torch.contiguous_format) for name, each in four_dimensional(state)}
            saved["state"][key] = {**state, **usual}

    def on_load(optimizer):
        for weight, state in optimizer.state.items():
            state.update({name: torch.empty_like(weight).copy_(each) for name, each in four_dimensional(state)})

    optimizer.register_state_dict_post_hook(on_save)
    optimizer.register_load_state_dict_post_hook(on_load)
    return optimizer'''


def keep(change: Change, request: Request, optimizer: Optimizer) -> None:
    """Adds the edits that it takes to the change, or else the doubt."""
    is_fused, origin = optimizer.defaults.get("fused"), optimizer.origin
    if not is_fused and origin.type.rpartition(".")[2] not in FUSABLE:
        return
    made, holder = _made_at(request, optimizer)
    # A recording seldom reaches the first save.
    is_named = any(request.sources(rf"(?i)(opt\w*|\b{re.escape(holder or 'opt')})\.(load_)?state_dict\("))
    is_stored = is_named or bool(origin.saved or origin.resumed or request.known.frameworks)
    if is_stored and made and request.has("torch", "2.1"):
        name = scopes.unused_name(file_of(made).tree, "portable")
        edits = [*editing.importing(made, "torch"), editing.define(made, _PORTABLE.replace("NAME", name))]
        change.edits += [each for each in edits if each not in change.edits]
        change.edits.append(editing.replace(made, f"{name}(", made, ")"))
    else:
        change.doubt(MIXED_STRIDES, display_only=bool(is_fused and is_stored))


def _made_at(request: Request, optimizer: Optimizer) -> tuple[ast.Call | None, str]:
    """A call that gives nothing but optimizers, unlike the one inside a registry. And the name that holds it."""
    origin = optimizer.origin
    if origin.through or not origin.type.startswith("torch.optim."):
        return None, ""
    try:
        inner, outer = request.call_at(origin.stack), models.past_returns(request, origin.stack)
    except DeclinedError:
        return None, ""
    above = syntax.parent(outer)
    holder = text_of(above.targets[0]).rpartition(".")[2] if isinstance(above, ast.Assign) else ""
    if scopes.name_of(inner).startswith("torch.optim."):
        return inner, holder
    return outer if "opt" in holder.lower() else None, holder
