"""A check for NaN is remembered on the GPU, and read only now and then."""

import ast

from syncscope.fixes.change import Change
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, scopes, syntax
from syncscope.source.edits import DeclinedError
from syncscope.source.python import text_of

CHECK_RARELY = Recipe(
    kind="check-rarely",
    sentence=(
        "Keep the result on the GPU: `bad = bad | ~torch.isfinite({value}).all()`, starting from False. Test bad "
        "every N steps, and before each checkpoint. If the check only ends the run, "
        "`torch._assert_async(torch.isfinite({value}).all())` does that with no wait. If it skips the batch, it has "
        "to stay."
    ),
    defaults={"value": "loss"},
    gives_up="The immediate stop: up to N bad updates reach the weights first.",
    example=Example(
        setup="bad = False",
        before="loss = x.mean() / (step != 2)\nif not torch.isfinite(loss):\n    bad = True",
        after=(
            "loss = x.mean() / (step != 2)\nbad = bad | ~torch.isfinite(loss).all()\n"
            "# Or, to end the run\nloss = x.mean()\ntorch._assert_async(torch.isfinite(loss).all())"
        ),
        finish="bad = bool(bad)",
        result="bad",
    ),
)


_ENDINGS = ("exit", "quit", "sys.exit")


def _write(request: Request) -> Change:
    """The GPU's own check stops at the very step, so no checkpoint can be saved with the bad weights."""
    check = request.statement
    if isinstance(check, ast.Assert):
        test, passes = check.test, True
    elif isinstance(check, ast.If) and not check.orelse and _ends_the_run(check):
        test, passes = check.test, False
    else:
        raise DeclinedError("the check does more than end the run")
    if any(isinstance(each, ast.Try) for each in syntax.ancestors(check)):
        raise DeclinedError("the program may catch this error and go on")
    tensor, name = _tested(test, passes)
    good = f"torch.isfinite({tensor})" if name == "isfinite" else f"(~torch.{name}({tensor}))"
    on_gpu = f"if {tensor}.is_cuda:\n    torch._assert_async({good}.all())\nelse:"
    gives_up = (
        "On a GPU, a bad value ends the run with CUDA's error for a device-side assert. That comes a little later, "
        "lacks this check's message, and cannot be recovered from."
    )
    return Change(
        "Let the GPU check for NaN", [*editing.importing(check, "torch"), editing.enclose(on_gpu, check)], gives_up
    )


def _ends_the_run(check: ast.If) -> bool:
    *first, last = check.body
    calls = [
        syntax.method(each.value) or scopes.name_of(each.value) if isinstance(each, ast.Expr) else "" for each in first
    ]
    only_tells = {*calls} <= {"print", "error", "warning", "info", "critical"}
    return only_tells and (
        isinstance(last, ast.Raise) or (isinstance(last, ast.Expr) and scopes.name_of(last.value) in _ENDINGS)
    )


def _tested(test: ast.expr, passes: bool) -> tuple[str, str]:
    """The tensor, and the function that it is tested with."""
    while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test, passes = test.operand, not passes
    if syntax.method(test) == ("all" if passes else "any") and not scopes.name_of(test):
        test = syntax.receiver(test)
    name = syntax.method(test)
    if not isinstance(test, ast.Call) or name not in (("isfinite",) if passes else ("isnan", "isinf")):
        raise DeclinedError("the check is not one test for NaN or infinity")
    tensor = test.args[0] if test.args else syntax.receiver(test)
    tensor = syntax.receiver(tensor) if syntax.method(tensor) == "item" else tensor
    if not syntax.is_primary(tensor) or syntax.nodes(tensor, ast.Call):
        raise DeclinedError("the check computes its value on the spot")
    return text_of(tensor), name


WRITER = Writer(_write, [CHECK_RARELY])
