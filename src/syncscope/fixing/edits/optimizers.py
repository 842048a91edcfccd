"""`fused=True` or `foreach=True` where the optimizer is made."""

import ast

from syncscope.fixing import syntax
from syncscope.fixing.changes import Change, DeclinedError, Edit, Request, SetKeyword, set_keyword

_FUSABLE = ("Adam", "AdamW", "SGD")
_LOOPING = (*_FUSABLE, "RMSprop", "Adadelta", "Adagrad", "Adamax", "NAdam", "RAdam", "Rprop", "ASGD")
_ROUNDING = "The last bits of each update may differ."


def fuse(request: Request) -> Edit:
    project = request.project
    if found := project.mentions(
        r"sparse=True|differentiable=True|complex(64|128)|cfloat|FullyShardedData|cpu_offload"
    ):
        raise DeclinedError(f"the project uses `{found}`, which a fused optimizer may refuse")
    if project.mentions("gradient_clip_val|clip_gradients") and project.mentions("precision"):
        raise DeclinedError("Lightning refuses to clip gradients for a fused optimizer in mixed precision")
    if project.mentions("GradScaler") and project.mentions(r"(?i)opt\w*\.load_state_dict"):
        raise DeclinedError(
            "loading an older checkpoint would turn fusing off again, and the gradient scaler then fails"
        )
    changes: list[Change] = []
    for call in _optimizers(request, _FUSABLE):
        has_momentum = len(call.args) > 2 or syntax.keyword(call, "momentum")
        if project.name_of(call).endswith("SGD") and has_momentum and project.mentions("GradScaler|'16-mixed'"):
            raise DeclinedError("fused SGD may start from unset momentum if the gradient scaler skips the first step")
        if foreach := syntax.keyword(call, "foreach"):
            if not isinstance(foreach, ast.Constant):
                raise DeclinedError(f"foreach is set to `{ast.unparse(foreach)}`, and excludes fused=True")
            changes.append(SetKeyword(call, "foreach", None))
        changes += set_keyword(call, "fused", "True")
    return Edit("Fuse the optimizer", changes, _ROUNDING)


def use_foreach(request: Request) -> Edit:
    calls = [call for call in _optimizers(request, _LOOPING) if not syntax.keyword(call, "fused")]
    changes = [change for call in calls for change in set_keyword(call, "foreach", "True")]
    return Edit("Update all parameters at once", changes, _ROUNDING)


def _optimizers(request: Request, able: tuple[str, ...]) -> list[ast.Call]:
    recorded = request.finding.fix_parameters.get("optimizer")
    names = [f"torch.optim.{name}" for name in able if recorded in (None, name)]
    if calls := request.project.calls_of(*names):
        return calls
    raise DeclinedError(f"the project does not itself create torch's {recorded or 'Adam, AdamW or SGD'}")
