"""Settings that spare the step work which nothing uses."""

from syncscope.fixes.recipe import Example, Recipe

_MODEL = 'model = torch.nn.Linear(256, 8).to("cuda")'
_TRAIN = "optimizer.zero_grad({})\nmodel(x).square().mean().backward()\noptimizer.step()"
_OPTIMIZER = f"{_MODEL}\noptimizer = torch.optim.SGD(model.parameters(), 0.01)"

STOP_FILLING = Recipe(
    kind="stop-filling",
    sentence=(
        "Set `torch.utils.deterministic.fill_uninitialized_memory = False` once at the start. The algorithms stay "
        "deterministic."
    ),
    owner="setting",
    gives_up="Code that reads a torch.empty() tensor before it writes it gets arbitrary values, and no longer NaN.",
    example=Example(
        setup=f"{_OPTIMIZER}\ntorch.use_deterministic_algorithms(True, warn_only=True)",
        once="torch.utils.deterministic.fill_uninitialized_memory = False",
        before=_TRAIN.format(""),
        after=_TRAIN.format(""),
        result="model.weight",
    ),
)
GRADIENTS_TO_NONE = Recipe(
    kind="gradients-to-none",
    sentence="Call `optimizer.zero_grad(set_to_none=True)`, which is the default since PyTorch 2.0.",
    gives_up="A parameter that gets no gradient in a step is then skipped, with its momentum and weight decay.",
    example=Example(
        setup=_OPTIMIZER,
        before=_TRAIN.format("set_to_none=False"),
        after=_TRAIN.format("set_to_none=True"),
        result="model.weight",
    ),
)
NO_GRAD = Recipe(
    kind="no-grad",
    sentence="If no backward pass follows, call the model under `torch.no_grad()`. model.eval() does not do that.",
    example=Example(setup=_MODEL, before="y = model(x)", after="with torch.no_grad():\n    y = model(x)", result="y"),
)
