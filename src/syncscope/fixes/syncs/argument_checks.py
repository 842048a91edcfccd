"""The checks of torch.distributions."""

import re

from syncscope.fixes.change import Change
from syncscope.fixes.program import switches
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, scopes, syntax, values
from syncscope.source.edits import DeclinedError
from syncscope.source.python import text_of

SKIP_ARGUMENT_CHECKS = Recipe(
    kind="skip-argument-checks",
    sentence="Pass `validate_args=False`.",
    owner="setting",
    gives_up="The error for an argument that is out of range.",
    example=Example(
        before="density = torch.distributions.Normal(x, x.abs() + 1).log_prob(x / 2)",
        after="density = torch.distributions.Normal(x, x.abs() + 1, validate_args=False).log_prob(x / 2)",
        result="density",
    ),
)


def _write(request: Request) -> Change:
    if given := switches.values_given(request, "set_default_validate_args"):
        raise DeclinedError(f"line {given[0].lineno} makes the program's own choice of checks")
    edits = switches.at_start(request, "torch.distributions.Distribution.set_default_validate_args(False)")
    return Change("Skip the distributions' checks", edits, "A NaN or an out-of-range parameter raises no error.")


def _write_sampling(request: Request) -> Change:
    """`Normal.sample()` asks the GPU about the deviations. A rollout samples, and the recorded steps may hold none."""
    edits = [
        editing.replace(
            call, syntax.receiver(call), f".rsample({', '.join(map(text_of, [*call.args, *call.keywords]))}).detach()"
        )
        for file in request.sources(r"\.sample\(")
        for call in file.calls
        if syntax.method(call) == "sample" and syntax.is_primary(syntax.receiver(call))
        if re.fullmatch(
            r"torch\.distributions\.(normal\.)?Normal", scopes.name_of(values.value_of(syntax.receiver(call)))
        )
    ]
    if not edits:
        raise DeclinedError("the distribution cannot be traced to torch's Normal")
    return Change(
        "Sample without a check", edits, "A negative deviation raises no error, and the last bits may differ."
    )


WRITER = Writer(_write, [SKIP_ARGUMENT_CHECKS], ["torch/distribution-checks"])
SAMPLING_WRITER = Writer(_write_sampling, entries=["torch/normal-sample", "torch/distribution-checks"])
