"""The model's calls as CUDA graphs, and the model under torch.compile."""

import ast

from syncscope.fixes.change import Change, Rung
from syncscope.fixes.program import devices, frameworks, models
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.recorded.facts import Event, Model
from syncscope.source import editing, scopes, syntax
from syncscope.source.edits import DeclinedError
from syncscope.source.python import file_of, text_of

_MODEL = (
    "layers = [layer for _ in range(4) for layer in (torch.nn.Linear(256, 256), torch.nn.Tanh())]\n"
    'model = torch.nn.Sequential(*layers).to("cuda")\noptimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []'
)
_PASS = "loss = model({}).square().mean()\nloss.backward()\nlosses.append(loss.detach().clone())"
STEP = f"{_PASS.format('x')}\noptimizer.step()\noptimizer.zero_grad()"
_MICRO_BATCHES = (
    "for part in x.chunk(2):\n    {}" + _PASS.format("part").replace("\n", "\n    ") + "\noptimizer.step()\n"
)
# Not model.compile(), which does nothing for a model made of torch.nn's own containers.
_COMPILE = 'compiled = torch.compile(model, mode="reduce-overhead")'
_HOW = (
    "{first}Run the network through `" + _COMPILE + "`, which replays its launches as a CUDA graph. "
    "Checkpoints still save `model`."
)
ROUNDING = "Rounding and random numbers change. The first steps take about a minute to compile."

CAPTURE = Recipe(
    kind="cuda-graph",
    sentence=_HOW
    + " Each call overwrites the last one's output, so `.clone()` what you keep. A larger batch helps too.",
    defaults={"first": ""},
    gives_up=ROUNDING,
    example=Example(
        setup=_MODEL,
        once=_COMPILE,
        before=STEP,
        after=STEP.replace("model(", "compiled("),
        result="[losses, *model.parameters()]",
    ),
)

CAPTURE_WITH_ACCUMULATION = Recipe(
    kind="cuda-graph-with-accumulation",
    sentence=_HOW
    + (
        " You accumulate gradients, which that alone breaks: give each parameter `parameter.grad = "
        "torch.zeros_like(parameter)` once, use `zero_grad(set_to_none=False)`, and call "
        "`torch.compiler.cudagraph_mark_step_begin()` before each forward pass."
    ),
    defaults={"first": ""},
    gives_up=f"{ROUNDING} A parameter that gets no gradient is updated with zeros. It needs torch 2.2.",
    example=Example(
        setup=_MODEL,
        once=f"{_COMPILE}\nfor parameter in model.parameters():\n    parameter.grad = torch.zeros_like(parameter)",
        before=_MICRO_BATCHES.format("") + "optimizer.zero_grad()",
        after=_MICRO_BATCHES.format("torch.compiler.cudagraph_mark_step_begin()\n    ").replace("model(", "compiled(")
        + "optimizer.zero_grad(set_to_none=False)",
        result="[losses, *model.parameters()]",
    ),
)


_MOST_SHAPES = 4  # Each needs a graph of its own.
_BUSY_ENOUGH = 0.85
_FIRST_WITH_DYNAMO = {"3.12": "2.4", "3.13": "2.6", "3.14": "2.10"}  # torch's version, by Python's

# The compiled function takes the model as an argument. The model itself is not touched, so its copies, its pickles and
# the keys of its checkpoints are what they were.
_COMPILED = """

@torch.compile({options}disable=not torch.cuda.is_available())
def {name}(model, *args, **kwargs):
    return model(*args, **kwargs)"""
_GRAPHED = '''


def {name}(model, *args, **kwargs):
    """Runs the model as a CUDA graph. Its outputs are copied, since the next call overwrites the graph's own."""{first}
    return {copied}'''
_LASTING_GRADIENTS = """
    for parameter in model.parameters():  # Gradients are added up, so they must not be the graph's memory.
        if parameter.requires_grad and parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
    torch.compiler.cudagraph_mark_step_begin()"""
_STASHED = "A tensor that the model stores on itself is overwritten by its next call."


def _write_graphs(request: Request) -> Change:
    """The same kernels run, and nothing is compiled."""
    uses = _uses(request)
    request.need("torch", "2.3")
    if obstacle := _obstacle(request, uses):
        raise DeclinedError(obstacle)
    gives_up = f"The graphs keep GPU memory of their own. {_STASHED}"
    change = Change("Run the model's calls as CUDA graphs", [], gives_up, may_cost=True, rung=Rung.MODEL_CALLS)
    return _around_calls(change, request, uses, 'backend="cudagraphs", ')


def _write_compiled(request: Request) -> Change:
    uses, change = _uses(request), _compiling(request)
    if "fsdp" in uses[0].model.wrappers:
        return _by_blocks(change, request, uses[0].model)
    if _obstacle(request, uses):
        return _around_calls(change, request, uses, "")
    change.title = "Compile the model into CUDA graphs"
    change.doubt(_STASHED)
    return _around_calls(change, request, uses, 'mode="reduce-overhead", ')


def without_graphs(request: Request) -> Change:
    """Only fuses the kernels, for a step that something else captures."""
    uses = _uses(request)
    return _around_calls(_compiling(request), request, uses, "")


def _compiling(request: Request) -> Change:
    environment = request.known.environment
    if not environment.has_triton or (environment.capability or (0, 0)) < (7, 0):
        raise DeclinedError("torch.compile needs Triton, and a GPU from Volta on")
    return Change("Compile the model", [], ROUNDING, may_cost=True, rung=Rung.COMPILE)


def _uses(request: Request) -> list[models.Use]:
    if frameworks.find(request, "trainer"):
        raise DeclinedError("")  # It has a switch of its own.
    request.need("torch", _FIRST_WITH_DYNAMO.get(".".join(request.known.environment.python.split(".")[:2]), "2.1"))
    uses = models.on_gpu(request)
    if any({"compile", "script"} & {*each.model.wrappers} for each in uses):
        raise DeclinedError("the model is compiled already")
    if any(models.is_recurrent(each.model) for each in uses):
        raise DeclinedError("torch.compile leaves recurrent layers out")
    # A lone layer has too few launches to pay for a compiled call.
    return [each for each in uses if sum(each.model.layers.values()) > 1] or uses


def _obstacle(request: Request, uses: list[models.Use]) -> str:
    """What rules a CUDA graph out."""
    report, facts = request.report, request.known
    backwards = max((each.backwards_per_step for each in facts.optimizers), default=1)
    if (report.gpu_busy_share or 0) > _BUSY_ENOUGH:
        return "the GPU is the limit"
    if facts.environment.world_size > 1 or any({"ddp", "fsdp"} & {*each.model.wrappers} for each in uses):
        return "the model's passes exchange data between ranks"
    if report.cuda_graph and report.cuda_graph.scope == "none":
        return report.cuda_graph.reason or "a graph can hold nothing of the step"
    if any(each.call.input_shapes > _MOST_SHAPES for each in uses):
        return "the batches have many shapes, and each would need a graph of its own"
    most_calls = max((each.call.per_step for each in uses if True in each.call.grad_enabled), default=0)
    if len({id(each.model) for each in uses}) < len(uses) or most_calls > max(backwards, 1) + 0.5:
        return "a model is called again while its last call still waits for the backward pass"
    order = [each.kind for each in _last_step(request) if each.kind in ("call", "zero_grad", "backward")]
    if backwards > 1.5 and "call zero_grad" in " ".join(order):
        return "gradients accumulate, and are cleared between a forward and a backward pass"
    return ""


def _last_step(request: Request) -> tuple[Event, ...]:
    return request.known.steps[-1] if request.known.steps else ()


def _around_calls(change: Change, request: Request, uses: list[models.Use], options: str) -> Change:
    change.redraws = any(each.model.is_random is not False for each in uses)
    keeps_gradients = bool(options) and _keeps_gradients(request)
    if keeps_gradients:
        request.need("torch", "2.2")
        change.doubt("A parameter that gets no gradient is updated with zeros.")
    is_tensor = all(each.call.output and each.call.output.type == "torch.Tensor" for each in uses)
    for call in dict.fromkeys(models.call_of(request, each) for each in uses):
        tree = file_of(call).tree
        name = inner = scopes.unused_name(tree, "compiled")
        code = _COMPILED.format(options=options, name=inner)
        if options:
            name, result = scopes.unused_name(tree, "as_graph"), f"{inner}(model, *args, **kwargs)"
            copied = (
                f"{result}.clone()"
                if is_tensor
                else f"torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, {result})"
            )
            code += _GRAPHED.format(name=name, first=_LASTING_GRADIENTS * keeps_gradients, copied=copied)
        change.edits += [
            *editing.importing(call, "torch"),
            editing.define(call, code),
            editing.called_through(call, name),
        ]
    return change


def _keeps_gradients(request: Request) -> bool:
    """Whether a backward pass adds to gradients that exist."""
    nodes = [request.node_at(each.stack[-1]) for each in _last_step(request) if each.kind == "zero_grad" and each.stack]
    calls = [each for each in nodes if isinstance(each, ast.Call) and syntax.method(each) == "zero_grad"]
    given = [each for call in calls for each in (*call.args, syntax.keyword(call, "set_to_none")) if each]
    accumulates = any(each.backwards_per_step > 1.5 for each in request.known.optimizers)
    return accumulates or any(syntax.literal(each) is not True for each in given)


def _by_blocks(change: Change, request: Request, model: Model) -> Change:
    """A sharded model gathers its weights between the blocks, and no compiled graph can span that."""
    request.need("torch", "2.4")
    blocks = max(
        (each for each in model.children if each.type.endswith("ModuleList")),
        key=lambda each: each.parameters,
        default=None,
    )
    made = syntax.statement_of(models.made_at(request, model))
    if blocks is None or not isinstance(made, ast.Assign) or model.origin.type.endswith("DataParallel"):
        raise DeclinedError("the sharded model has no list of blocks to compile one by one")
    block, listed = scopes.unused_name(made, "block"), f"{text_of(made.targets[0])}.{blocks.name}"
    code = f"for {block} in {listed}:\n    {block}.compile(disable=not {devices.ON_CUDA})"
    change.title, change.redraws = "Compile the model's blocks", model.is_random is not False
    change.edits += [*editing.importing(made, "torch"), editing.insert_after(made, code)]
    return change


GRAPHS_WRITER = Writer(_write_graphs, rules=["tiny-kernels"], unasked=True)
WRITER = Writer(_write_compiled, rules=["tiny-kernels"], unasked=True)
