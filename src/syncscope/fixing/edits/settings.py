"""The catalogue's remedies that are one keyword argument or one call."""

import ast

from syncscope.fixing import syntax
from syncscope.fixing.changes import Change, DeclinedError, Edit, Request, SetKeyword, set_keyword
from syncscope.fixing.edits.switches import at_start
from syncscope.fixing.flow import MOVES, makers
from syncscope.fixing.project import Project

# For these, the remedy is the library's default.
_DEFAULTS = ("prog_bar", "error_if_nonfinite", "torch_empty_cache_steps", "include_num_input_tokens_seen")
_OTHER_CACHES = ("past_key_values", "assistant_model", "use_cache", "num_beams", "penalty_alpha", "generation_config")


def from_catalogue(request: Request) -> Edit:
    project, parameters = request.project, request.finding.fix_parameters
    targets, name, value = parameters["targets"].split(), parameters["keyword"], parameters["value"]
    gives_up = request.finding.gives_up or ""
    if not name:
        if not targets[0].startswith("torch."):
            raise DeclinedError(f"call {targets[0]}({value}) once at the start")
        return Edit(
            f"Call {targets[0].rpartition('.')[2]}({value})", at_start(project, f"{targets[0]}({value})"), gives_up
        )
    calls = [call for call in project.calls if _name(project, call) in targets]
    if name in _DEFAULTS:
        calls = [call for call in calls if syntax.keyword(call, name) and not _is_in_evaluation(call)]
    if not calls:
        raise DeclinedError(f"the project has no call of {' or '.join(targets)} to change")
    if name == "accelerator_config" and any(syntax.keyword(call, name) for call in calls):
        raise DeclinedError("accelerator_config is set already; add non_blocking to it")
    return Edit(
        f"Pass {name}={value}", [change for call in calls for change in set_keyword(call, name, value)], gives_up
    )


def static_cache(request: Request) -> Edit:
    project = request.project
    calls = [call for call in project.calls if syntax.method(call) == "generate"]
    calls = [call for call in calls if any(map(_is_transformers, _libraries(project, call)))]
    if not calls or project.mentions(r"def generate\(self"):
        raise DeclinedError("no call of generate() can be traced to a model of transformers")
    changes: list[Change] = []
    for call in calls:
        if found := next((name for name in _OTHER_CACHES if syntax.keyword(call, name)), None):
            raise DeclinedError(f"generate() is given {found}, which may not go with a static cache")
        # What is unpacked is a tokenizer's output, unless the project names the option somewhere.
        if project.mentions("cache_implementation|past_key_values"):
            raise DeclinedError("the project chooses its own cache")
        changes.append(SetKeyword(call, "cache_implementation", '"static"'))
    gives_up = "The last bits differ, which can tip a token. Each new batch size or length compiles for a minute or so."
    return Edit("Generate with a static cache", changes, gives_up)


def _libraries(project: Project, call: ast.Call) -> list[str]:
    return [project.name_of(each) for each in makers(project, syntax.receiver(call), MOVES)]


def _is_transformers(name: str) -> bool:
    return name.startswith(("transformers.", "peft."))


def _name(project: Project, call: ast.Call) -> str:
    """`self.log` in a subclass has the name of its base's method."""
    own = syntax.class_of(call)
    if own and syntax.method(call) and ast.unparse(syntax.receiver(call)) == "self":
        return next((f"{base}.{syntax.method(call)}" for base in project.lineage(own)[1]), "")
    return project.name_of(call)


def _is_in_evaluation(call: ast.Call) -> bool:
    """Lightning shows those values once an epoch."""
    return any(word in getattr(syntax.scope_of(call), "name", "") for word in ("valid", "test", "epoch_end"))
