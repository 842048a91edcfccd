"""The model under torch.compile."""

from syncscope.fixes.recipe import Example, Recipe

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
ROUNDING = "Some rounding and the random stream differ, and the first steps take a minute or so to compile."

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
    gives_up=f"{ROUNDING} A parameter that gets no gradient is updated with zeros.",
    example=Example(
        setup=_MODEL,
        once=f"{_COMPILE}\nfor parameter in model.parameters():\n    parameter.grad = torch.zeros_like(parameter)",
        before=_MICRO_BATCHES.format("") + "optimizer.zero_grad()",
        after=_MICRO_BATCHES.format("torch.compiler.cudagraph_mark_step_begin()\n    ").replace("model(", "compiled(")
        + "optimizer.zero_grad(set_to_none=False)",
        result="[losses, *model.parameters()]",
    ),
)
