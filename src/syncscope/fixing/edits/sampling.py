"""`Normal.sample()` becomes `rsample().detach()`, which does not ask the GPU about the deviations."""

import ast

from syncscope.fixing import syntax
from syncscope.fixing.changes import KEPT, Change, DeclinedError, Edit, Replace, Request
from syncscope.fixing.flow import origins
from syncscope.fixing.project import Project, text_of


def sample_without_check(request: Request) -> Edit:
    return reparameterized(request.project, syntax.calls_in(request.statement))


def reparameterized(project: Project, calls: list[ast.Call]) -> Edit:
    changes: list[Change] = []
    for call in calls:
        made = origins(project, syntax.receiver(call)) if syntax.method(call) == "sample" else []
        if made and all(project.name_of(node) == "torch.distributions.Normal" and not path for node, path in made):
            arguments = ", ".join(map(text_of, [*call.args, *call.keywords]))
            changes.append(Replace(call, f"{KEPT}.rsample({arguments}).detach()", syntax.receiver(call)))
    if not changes:
        raise DeclinedError("the distribution cannot be traced to torch's Normal")
    return Edit(
        "Sample without a check", changes, "A negative deviation raises no error, and the last bits may differ."
    )
