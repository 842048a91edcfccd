"""The catalogue's remedies that are one argument or one call. Their words are in the catalogue."""

import ast
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from syncscope.fixes.change import Change
from syncscope.fixes.program import arguments, frameworks, switches
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, scopes, syntax
from syncscope.source.edits import DeclinedError

# For these, the remedy is the library's default.
_DEFAULTS = ("prog_bar", "error_if_nonfinite")


def _write(request: Request) -> Change:
    parameters = request.parameters
    if "targets" not in parameters:
        raise DeclinedError("")
    targets, name, code = parameters["targets"].split(), parameters["keyword"], parameters["value"]
    gives_up = (request.finding and request.finding.gives_up) or ""
    if not name:
        if not targets[0].startswith("torch."):
            raise DeclinedError(f"call {targets[0]}({code}) once at the start")
        edits = switches.at_start(request, f"{targets[0]}({code})")
        return Change(f"Call {targets[0].rpartition('.')[2]}({code})", edits, gives_up)
    change, value = Change(f"Pass {name}={code}", [], gives_up), _value_of(code)
    if targets[0] == "transformers.TrainingArguments":
        frameworks.set_switch(change, request, "training-arguments", name, value)
        return change
    makers = _loads_with_experts(request) if name == "experts_implementation" else _makers(request, targets, name)
    if not makers:
        raise DeclinedError(f"the project has no call of {' or '.join(targets)} to change")
    for maker in makers:
        arguments.set_argument(change, request, maker, name, value)
    return change


def _value_of(code: str) -> Any:
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(code)
    raise DeclinedError(f"pass {code} by hand")


def _makers(request: Request, targets: list[str], name: str) -> list[arguments.Maker]:
    words = "|".join(re.escape(each.removesuffix(".*").rpartition(".")[2]) for each in targets)
    calls = [call for file in request.sources(words) for call in file.calls]
    calls = [call for call in calls if any(fnmatchcase(_name_of(call), each) for each in targets)]
    if name in _DEFAULTS:
        calls = [call for call in calls if syntax.keyword(call, name) and not _is_in_evaluation(call)]
    return [arguments.Maker(call) for call in calls]


def _loads_with_experts(request: Request) -> list[arguments.Maker]:
    """Any other model refuses the argument."""
    request.need("transformers", "5")
    mixtures = [each for each in request.known.models if any(name.endswith("Experts") for name in each.layers)]
    stacks = [stack for each in mixtures for stack in (each.origin.stack, *(child.stack for child in each.children))]
    calls = dict.fromkeys(request.node_at(stack[-1]) for stack in stacks if stack)
    loads = [each for each in calls if each and syntax.method(each) in ("from_pretrained", "from_config")]
    return [
        arguments.Maker(each)
        for each in loads
        if isinstance(each, ast.Call) and scopes.name_of(each).startswith("transformers.")
    ]


def _name_of(call: ast.Call) -> str:
    """A class that has a training_step and calls `self.log` is a LightningModule, whatever its bases are called."""
    own = syntax.class_of(call)
    if own and ast.unparse(call.func).startswith("self.log"):
        is_lightning = "Lightning" in ast.unparse(ast.Tuple(own.bases)) or "def training_step" in ast.unparse(own)
        return f"lightning.LightningModule.{syntax.method(call)}" if is_lightning else ""
    return scopes.name_of(call)


def _is_in_evaluation(call: ast.Call) -> bool:
    """Lightning shows those values once an epoch."""
    return any(word in getattr(syntax.scope_of(call), "name", "") for word in ("valid", "test", "epoch_end"))


def _write_logged_number(request: Request) -> Change:
    """`self.log` uploads a Python number, and waits for that."""
    logs = [call for call in syntax.calls_in(request.statement) if ast.unparse(call.func) == "self.log"]
    if len(logs) != 1 or len(logs[0].args) < 2:
        raise DeclinedError("the line does not give self.log one number")
    number = logs[0].args[1]
    if syntax.method(number) == "item":
        edits = [editing.replace(number, *editing.operand(syntax.receiver(number)), ".detach()")]
    else:
        filled = editing.replace(number, "torch.full((), float(", number, "), device=self.device)")
        edits = [*editing.importing(number, "torch"), filled]
    return Change("Log a number without waiting", edits)


WRITER = Writer(_write)  # It is asked where no other writer fits.
LOGGED_NUMBER_WRITER = Writer(_write_logged_number, entries=["lightning/logged-number"])
