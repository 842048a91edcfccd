"""Settings for the whole process, made once after the script's imports."""

import ast
import math

from syncscope.fixing import syntax
from syncscope.fixing.changes import Change, DeclinedError, Edit, Insert, Replace, Request, importing_torch, last_import
from syncscope.fixing.project import Project


def allow_tf32(request: Request) -> Edit:
    _refuse_overruling(request.project, r"allow_tf32|set_float32_matmul_precision|fp32_precision")
    changes = at_start(request.project, 'torch.set_float32_matmul_precision("high")')
    return Edit("Allow TF32", changes, "The inputs of float32 products are rounded to 10 bits of mantissa, from 23.")


def cudnn_attention_off(request: Request) -> Edit:
    _refuse_overruling(request.project, r"enable_\w+_sdp|sdpa?_kernel")
    changes = at_start(request.project, "torch.backends.cuda.enable_cudnn_sdp(False)")
    gives_up = "The last bits of attention's results differ, and its dropout, if any, draws other random numbers."
    return Edit("Turn cuDNN's attention off", changes, gives_up, redraws=True)


def argument_checks_off(request: Request) -> Edit:
    _refuse_overruling(request.project, r"set_default_validate_args|validate_args=True")
    changes = at_start(request.project, "torch.distributions.Distribution.set_default_validate_args(False)")
    return Edit("Skip the distributions' checks", changes, "A NaN or an out-of-range parameter raises no error.")


def autotuning_off(request: Request) -> Edit:
    project = request.project
    switches = [each for each in project.attributes if project.name_of(each) == "torch.backends.cudnn.benchmark"]
    values = [value for value in map(syntax.assigned_value, switches) if value and syntax.literal(value) is True]
    if not values:
        raise DeclinedError("the project does not itself set torch.backends.cudnn.benchmark = True")
    changes: list[Change] = [Replace(value, "False") for value in values]
    return Edit("Turn cuDNN's autotuning off", changes, "Another algorithm may round differently.")


def at_start(project: Project, code: str) -> list[Change]:
    imports: ast.stmt = last_import(project.script.tree, math.inf)
    return [*importing_torch(imports), Insert(imports, f"\n{code}", after=True)]


def _refuse_overruling(project: Project, pattern: str) -> None:
    if found := project.mentions(pattern):
        raise DeclinedError(f"the project makes its own choice, with `{found}`")
