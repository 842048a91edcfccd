"""The own switches of Lightning, Trainer and accelerate."""

from syncscope.fixes.change import Change
from syncscope.fixes.program import arguments
from syncscope.fixes.writing import Request
from syncscope.recorded.facts import Framework
from syncscope.source import scopes, syntax
from syncscope.source.edits import DeclinedError
from syncscope.source.settings import Value


def find(request: Request, kind: str) -> Framework | None:
    """The first that was made. Trainer makes an Accelerator too, which is not the user's to set."""
    found = [each for each in (request.facts.frameworks if request.facts else ()) if each.kind == kind]
    return next((each for each in found if kind != "accelerator" or not each.origin.through), None)


def set_switch(change: Change, request: Request, kind: str, name: str, value: Value) -> None:
    if framework := find(request, kind):
        if framework.settings.get(name, ...) == value:
            return
        maker = arguments.maker_of(request, framework.origin)
    else:
        maker = _training_arguments_in_source(request)
    if isinstance(value, dict) and syntax.keyword(maker.call, name):
        raise DeclinedError(f"{name} is set already; add {' and '.join(value)} to it")
    arguments.set_argument(change, request, maker, name, value)


def _training_arguments_in_source(request: Request) -> arguments.Maker:
    """For a recording without facts."""
    calls = [call for file in request.sources("TrainingArguments") for call in file.calls]
    makers = [arguments.Maker(call) for call in calls if scopes.name_of(call).endswith("TrainingArguments")]
    parsers = [call for call in calls if syntax.method(call) == "parse_args_into_dataclasses"]
    makers += [arguments.Maker(call, through="transformers") for call in parsers]
    if len(makers) != 1:
        raise DeclinedError("this recording does not say where the TrainingArguments come from; record it again")
    return makers[0]
