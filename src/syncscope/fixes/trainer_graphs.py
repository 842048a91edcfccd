"""Compiling a model whose loop and checkpoints belong to Lightning or Trainer: it must stay the same object."""

from syncscope.fixes.compiled_model import ROUNDING, STEP
from syncscope.fixes.recipe import Example, Recipe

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
            "pays only if the batches come in a few shapes."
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
