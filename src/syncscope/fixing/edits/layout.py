"""Converts a convolutional model to channels_last. Its first convolution converts each batch."""

import ast

from syncscope.fixing import syntax
from syncscope.fixing.changes import Change, DeclinedError, Edit, Insert, Request, importing_torch
from syncscope.fixing.flow import makers
from syncscope.fixing.models import find_models, is_module_class


def channels_last(request: Request) -> Edit:
    project = request.project
    if found := project.mentions(r"Conv(Transpose)?3d|memory_format|parameters_to_vector|safetensors|save_pretrained"):
        raise DeclinedError(f"the project uses `{found}`, which may not go with this layout")
    models = find_models(project)
    outputs: set[ast.AST] = {call for model in models for call in model.calls}
    for call in project.calls:
        if syntax.method(call) in ("view", "view_as", "as_strided"):
            viewed = syntax.receiver(call)
            is_of_weights = any(word in ast.unparse(viewed) for word in ("grad", "weight", "param", ".data"))
            if is_module_class(project, syntax.class_of(call)) or is_of_weights or makers(project, viewed) & outputs:
                raise DeclinedError(f"line {call.lineno} has a .view(), which fails in this layout; use .reshape()")
    changes: list[Change] = []
    for model in models:
        converted = Insert(model.statement, f"{model.name}.to(memory_format=torch.channels_last)", after=True)
        changes += [*importing_torch(model.statement), converted]
    gives_up = "Other kernels run, so the last bits may differ."
    return Edit("Use the channels_last layout", changes, gives_up, may_cost=True)
