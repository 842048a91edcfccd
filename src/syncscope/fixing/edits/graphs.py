"""Compiles the model's `forward` into a CUDA graph. The model stays the same object, with the same checkpoint keys."""

import ast
import re

from syncscope.fixing import syntax
from syncscope.fixing.changes import Change, DeclinedError, Edit, Insert, Request, importing_torch, set_keyword
from syncscope.fixing.devices import VIEWS
from syncscope.fixing.flow import MOVES, makers
from syncscope.fixing.models import Model, find_models, is_module_class
from syncscope.fixing.project import Project

# A copy or a pickle of the model would take the compiled method along, bound to the original.
_IN_THE_WAY = (
    r"torch\.compile|\.compile\(|deepcopy|AveragedModel|ModelEma|pickle|DataParallel|fully_shard|\.prepare\(|torch\.jit"
    r"|torch\.onnx|torch\.export|\.generate\(|retain_graph|create_graph|register_\w*hook|CUDAGraph|spawn"
)
_ALIASES = (*VIEWS, "detach", "to", "cuda", "expand", "t", "chunk", "split")
_RANDOM = r"(?i)drop|rand|sample|Transformer(En|De)coder|bernoulli|pretrained|create_model"


def compile_model(request: Request) -> Edit:
    project = request.project
    if found := project.mentions(_IN_THE_WAY):
        raise DeclinedError(f"the project uses `{found.strip('.(')}`, which may not work with a compiled method")
    model, *others = find_models(project)
    if others:
        raise DeclinedError("several models take turns, and one's graph could overwrite what another still needs")
    _check_uses(project, model)

    code = f'{model.name}.forward = torch.compile({model.name}.forward, mode="reduce-overhead")'
    changes = [*importing_torch(model.statement), Insert(model.statement, code, after=True)]
    is_random = _draws_random_numbers(project, model)
    gives_up = f"Rounding differs{', and so do random numbers in the model' * is_random}. The first steps compile."
    if "You accumulate" in request.finding.fix or project.mentions("set_to_none=False"):
        changes += _lasting_gradients(project, model)
        gives_up += " A parameter that gets no gradient is updated with zeros."
    return Edit("Run the model as a CUDA graph", changes, gives_up, is_random, may_cost=True)


def _lasting_gradients(project: Project, model: Model) -> list[Change]:
    """Gradients that a graph made would be overwritten by its next backward pass."""
    clearing = [call for call in project.calls if syntax.method(call) == "zero_grad"]
    if not clearing or any(call.args for call in clearing) or project.mentions(r"requires_grad|\.grad = |lightning"):
        raise DeclinedError("gradients accumulate, and the source does not show all that clears or freezes them")
    scopes = {syntax.scope_of(call) for call in project.calls if syntax.method(call) == "backward"}
    if scopes.isdisjoint(map(syntax.scope_of, model.calls)):
        raise DeclinedError("gradients accumulate, and several forward passes may come before one backward pass")
    taken = {each.id for each in syntax.nodes(syntax.scope_of(model.statement), ast.Name)}
    name = "graphed_parameter" if "parameter" in taken else "parameter"
    code = f"for {name} in {model.name}.parameters():\n    {name}.grad = torch.zeros_like({name})"
    changes: list[Change] = [Insert(model.statement, code, after=True)]
    for call in model.calls:
        statement = syntax.statement_of(call)
        changes += [*importing_torch(call), Insert(statement, "torch.compiler.cudagraph_mark_step_begin()")]
    return changes + [change for call in clearing for change in set_keyword(call, "set_to_none", "False")]


def _check_uses(project: Project, model: Model) -> None:
    """Each call overwrites the last one's output, also in code that the trials do not reach."""
    places = [next(iter(syntax.loops_around(call)), syntax.scope_of(call)) for call in model.calls]
    if len({*places}) < len(places):
        raise DeclinedError(
            "the model is called twice in one step, and the second call may overwrite the first's output"
        )
    outputs: set[ast.AST] = {*model.calls}
    for source in project.sources.values():
        for node in ast.walk(source.tree):
            for value in _kept_by(project, node, model):
                if makers(project, value, _ALIASES) & outputs:
                    raise DeclinedError(f"line {value.lineno} keeps the model's output, which its next call overwrites")
    for call in project.calls_of("torch.save"):
        parts = getattr(call.args[0], "values", call.args[:1]) if call.args else []
        if any(makers(project, each, MOVES) & model.made_by for each in parts):
            raise DeclinedError(f"line {call.lineno} saves the whole model, and a compiled method cannot be pickled")


def _kept_by(project: Project, node: ast.AST, model: Model) -> list[ast.expr]:
    if isinstance(node, ast.Call) and (
        node in model.calls or syntax.method(node) in ("append", "extend", "add", "put")
    ):
        given = [*node.args, *(each.value for each in node.keywords)]
        return [part for each in given for part in getattr(each, "elts", [each])]
    if isinstance(node, ast.Assign):
        target = node.targets[0]
        containers = makers(project, target.value) if isinstance(target, ast.Subscript) else set()
        is_stored = any(not project.name_of(each).startswith("torch.") for each in containers)
        is_renamed = isinstance(target, ast.Name) and isinstance(syntax.root_of(node.value), ast.Name)
        is_renamed = is_renamed and ast.unparse(syntax.root_of(node.value)) != ast.unparse(target)
        is_carried = is_renamed and any(
            each.lineno < node.lineno and not syntax.is_binding(each)
            for each in (syntax.occurrences(target) if isinstance(target, ast.Name) else [])
        )
        return [node.value] if isinstance(target, ast.Attribute) or is_stored or is_carried else []
    if isinstance(node, ast.ListComp | ast.GeneratorExp):
        return [node.elt]
    if isinstance(node, ast.Return) and getattr(syntax.scope_of(node), "name", "") == "predict_step" and node.value:
        return [node.value]
    return [node.value] if isinstance(node, ast.Yield) and node.value else []


def _draws_random_numbers(project: Project, model: Model) -> bool:
    code: list[ast.AST] = [*model.made_by, *(each for each in project.classes if is_module_class(project, each))]
    names = [project.name_of(each) for each in model.made_by]
    is_foreign = any(name.startswith(("transformers.", "torchvision.")) and "resnet" not in name for name in names)
    return is_foreign or any(re.search(_RANDOM, ast.unparse(each)) for each in code)
