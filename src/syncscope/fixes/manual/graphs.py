"""Fixes for launches that cost more than their kernels, and for work that is done again for each shape."""

from textwrap import indent

from syncscope.fixes.recipe import Example, Recipe

_MODEL = (
    "layers = [layer for _ in range(4) for layer in (torch.nn.Linear(256, 256), torch.nn.Tanh())]\n"
    'model = torch.nn.Sequential(*layers).to("cuda")\noptimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []'
)
ROUNDING = "Rounding and random numbers change. The first steps take about a minute to compile."

OWN_STATIC_CACHE = Recipe(
    kind="own-static-cache",
    sentence=(
        "A CUDA graph needs fixed shapes, so first use a static cache: allocate it at full length, and write into it "
        'with index_copy_ (with transformers\' generate(), pass cache_implementation="static"). Then compile one '
        'token\'s pass with mode="reduce-overhead".'
    ),
    gives_up=ROUNDING,
    example=Example(
        setup='cache = torch.zeros(0, 256, device="cuda")',
        once='cache = torch.zeros(64, 256, device="cuda")',
        before="cache = torch.cat([cache, x[:1]])",
        after='cache.index_copy_(0, torch.full((1,), step, device="cuda"), x[:1])',
        result="cache[: step + 1]",
    ),
)

CAPTURE_THE_REST = Recipe(
    kind="capture-the-rest",
    sentence=(
        "The graphs are already on; what remains is outside them. {how} With torch.compile, TORCH_LOGS=graph_breaks,"
        "perf_hints says what it could not capture, and why."
    ),
    defaults={"how": "Move the loss and other small operators into the captured function."},
    gives_up=ROUNDING,
    example=Example(
        setup=f'{_MODEL}\nmodel.requires_grad_(False)\ngraphed = torch.compile(model, mode="reduce-overhead")',
        once='graphed = torch.compile(lambda x: model(x).square().mean(), mode="reduce-overhead")',
        before="losses.append(graphed(x).square().mean())",
        after="losses.append(graphed(x).clone())",
        result="losses",
    ),
)

JIT = {
    "keras": Recipe(kind="keras-jit", sentence="Pass jit_compile=True to Keras's compile(). A larger batch helps too."),
    "jax": Recipe(
        kind="jax-jit",
        sentence=(
            "Put the whole step under one jax.jit, and several steps under lax.scan. In Keras, pass "
            "steps_per_execution to compile(). A larger batch helps too."
        ),
    ),
    "tensorflow": Recipe(
        kind="tensorflow-jit",
        sentence=(
            "Wrap the step in tf.function(jit_compile=True). In Keras, pass jit_compile=True and steps_per_execution "
            "to compile(). A larger batch helps too."
        ),
    ),
}

COMPILE_ONCE = Recipe(
    kind="compile-once",
    sentence=(
        "Find what changes between steps, with TORCH_LOGS=recompiles (or jax_log_compiles). If it is a size, compile "
        "with `dynamic=True`, or pad to a few sizes. If it is a Python number, pass it as a tensor."
    ),
    example=Example(
        setup="forward = torch.compile(torch.tanh, dynamic=False)",
        once="forward = torch.compile(torch.tanh, dynamic=True)",
        before="y = forward(x[: 8 + step % 2])",
        after="y = forward(x[: 8 + step % 2])",
        result="y",
    ),
)

_PASSES = "optimizer.zero_grad()\nloss = model(x).square().mean()\nloss.backward()"

WHOLE_STEP = Recipe(
    kind="whole-step-graph",
    sentence=(
        "{first}Capture the whole step as one CUDA graph. Run your command under syncscope fix --unsafe-fixes, which "
        "writes the patch, times it and compares the results.{also}"
    ),
    defaults={"first": "", "also": ""},
    gives_up="The graph needs extra GPU memory.",
    example=Example(
        setup=f"from syncscope.fixes.whole_step.cuda_graph import graphed\n\n{_MODEL}",
        once=(
            "@graphed  # From cuda_graph.py, which the patch adds\ndef forward_backward(x):\n"
            + indent(f"{_PASSES}\nreturn loss", "    ")
        ),
        before=f"{_PASSES}\nlosses.append(loss.item())\noptimizer.step()",
        after="loss = forward_backward(x)\noptimizer.step()\nlosses.append(loss.item())",
        result="[losses, *model.parameters()]",
    ),
)

FEWER_LAUNCHES = Recipe(
    kind="fewer-launches",
    sentence="{why}Take a larger batch, so that each kernel does more work. {other}",
    defaults={"why": "", "other": "Or compile the model's blocks with torch.compile in its default mode."},
)
