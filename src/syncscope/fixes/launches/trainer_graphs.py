"""Compiling a model whose loop and checkpoints belong to Lightning or Trainer: it must stay the same object."""

from syncscope.fixes.change import Change, Rung
from syncscope.fixes.launches.compiled_model import ROUNDING, STEP
from syncscope.fixes.manual import graphs
from syncscope.fixes.program import frameworks, models
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source.edits import DeclinedError

_GRAPH_MODE = 'mode="reduce-overhead"'
_OWN_CLASS = (
    "class Network(torch.nn.Linear):\n    def forward(self, x):\n        return super().forward(x).tanh()\n\n\n"
    'model = Network(256, 256).to("cuda")\noptimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []'
)


def _in_place(code: str) -> Example:
    return Example(setup=_OWN_CLASS, once=code, before=STEP, after=STEP, result="[losses, model.state_dict()]")


def _under_trainer(settings: str) -> Example:
    train = (
        'arguments = TrainingArguments(folder.name, max_steps=1, save_strategy="no", report_to=[]{})\n'
        "Trainer(model, arguments, train_dataset=rows).train()"
    )
    return Example(
        setup=(
            "import tempfile\n\nfrom transformers import Trainer, TrainingArguments\n\n\n"
            "class Network(torch.nn.Linear):\n    def forward(self, x):\n"
            '        return {"loss": super().forward(x).square().mean()}\n\n\n'
            'model, folder = Network(256, 256), tempfile.TemporaryDirectory()\nrows = [{"x": torch.ones(256)}] * 8'
        ),
        before=train.format(""),
        after=train.format(f", {settings}"),
        result="model.state_dict()",
    )


_IN_MODULE = (
    "{first}Where your LightningModule makes its network, call `%s` on that network (a bare nn.Sequential needs a "
    "class around it). "
)
_TRAINER_GRAPH = f"torch_compile=True, torch_compile_{_GRAPH_MODE}"
_NO_GRAPH = (
    "It makes fewer launches. A CUDA graph would crash: gradients accumulate, and %s clears them in a way that a graph "
    "cannot follow."
)

CAPTURE_UNDER = {
    "lightning": Recipe(
        kind="cuda-graph",
        sentence=_IN_MODULE % f"model.compile({_GRAPH_MODE})"
        + (
            "It replays the launches as a CUDA graph. Each call overwrites the last one's output, so clone what you "
            "keep."
        ),
        defaults={"first": ""},
        gives_up=ROUNDING,
        example=_in_place(f"model.compile({_GRAPH_MODE})"),
    ),
    "trainer": Recipe(
        kind="trainer-cuda-graph",
        sentence=(
            f"{{first}}Pass `{_TRAINER_GRAPH}` to TrainingArguments, which replays the launches as a CUDA graph. It "
            "helps only if the batches have just a few different shapes."
        ),
        defaults={"first": ""},
        owner="setting",
        gives_up=ROUNDING,
        example=_under_trainer(_TRAINER_GRAPH),
    ),
}

COMPILE_UNDER = {
    "lightning": Recipe(
        kind="compile-without-graph",
        sentence=_IN_MODULE % "model.compile()" + _NO_GRAPH % "Lightning",
        defaults={"first": ""},
        gives_up=ROUNDING,
        example=_in_place("model.compile()"),
    ),
    "trainer": Recipe(
        kind="compile-without-graph",
        sentence="{first}Pass `torch_compile=True` to TrainingArguments. " + _NO_GRAPH % "Trainer",
        defaults={"first": ""},
        owner="setting",
        gives_up=ROUNDING,
        example=_under_trainer("torch_compile=True"),
    ),
}

SKIP_MASK_CHECK = Recipe(
    kind="trainer-compile",
    sentence=(
        "Trainer calls the model, so this line has no mask to change. Pass `torch_compile=True` to TrainingArguments: "
        "a compiled model skips this check."
    ),
    owner="setting",
    gives_up=ROUNDING,
    one_edit=True,
    example=_under_trainer("torch_compile=True"),
)

_MOST_SHAPES = 8


def _write(request: Request) -> Change:
    """Lightning's training_step calls the model itself, so `compiled_model` writes that."""
    trainer = frameworks.find(request, "trainer")
    kind = next((each.fix_kind for each in request.report.findings if each.rule == "tiny-kernels"), None)
    if trainer is None and (request.facts or kind != CAPTURE_UNDER["trainer"].kind):
        raise DeclinedError("")
    is_graphed = True
    if trainer:
        uses, environment = models.on_gpu(request), request.known.environment
        if not environment.has_triton:
            raise DeclinedError("torch.compile needs Triton")
        is_graphed = trainer.settings.get("gradient_accumulation_steps", 1) == 1 and environment.world_size == 1
        is_graphed &= all(each.call.input_shapes <= _MOST_SHAPES for each in uses)
        is_graphed &= kind != graphs.FEWER_LAUNCHES.kind or _has_few_lengths(request, uses)
    title = "Have Trainer compile the model" + " into CUDA graphs" * is_graphed
    change = Change(title, [], ROUNDING, redraws=True, may_cost=True, rung=Rung.COMPILE)
    frameworks.set_switch(change, request, "training-arguments", "torch_compile", True)
    if is_graphed:
        frameworks.set_switch(change, request, "training-arguments", "torch_compile_mode", "reduce-overhead")
        change.doubt("Each new length of batch takes a graph, and GPU memory, of its own.")
    return change


def _has_few_lengths(request: Request, uses: list[models.Use]) -> bool:
    """Batches that are padded to a multiple differ in the report's few steps too, but their shapes come back."""
    graph = request.report.cuda_graph
    if not graph or graph.obstacle not in ("varying-shapes", "varying-kernels"):
        return False
    return all(1 < each.call.input_shapes <= len(request.known.steps) / 2 for each in uses)


WRITER = Writer(_write, [SKIP_MASK_CHECK], rules=["tiny-kernels"], unasked=True)
