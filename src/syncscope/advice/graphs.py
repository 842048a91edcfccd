"""Fixes for launches that cost more than their kernels, and for work that is done again for each shape."""

from syncscope.advice.recipe import Example, Recipe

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

_GENERATE = "tokens = model.generate(x[:2, :8].abs().long(), max_new_tokens=4, min_new_tokens=4{})"

STATIC_CACHE = Recipe(
    kind="static-cache",
    sentence=(
        'Use a static cache: pass `cache_implementation="static"` to generate(), which then compiles each token\'s '
        "pass "
        "into a CUDA graph. Compiling the model alone gains nothing, since a growing cache has a new shape each time."
    ),
    owner="setting",
    gives_up="Memory for the whole cache from the start, and a minute or so to compile for each batch size and length.",
    example=Example(
        setup=(
            "from transformers import LlamaConfig, LlamaForCausalLM\n\n"
            "sizes = dict(hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)\n"
            'model = LlamaForCausalLM(LlamaConfig(vocab_size=32, pad_token_id=31, **sizes)).to("cuda").eval()'
        ),
        before=_GENERATE.format(""),
        after=_GENERATE.format(', cache_implementation="static"'),
        result="tokens",
    ),
)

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

_ATTEND = "q = x[: 64 + step].view(1, -1, 4, 64).transpose(1, 2).bfloat16()\ny = scaled_dot_product_attention(q, q, q)"

CUDNN_ATTENTION_OFF = Recipe(
    kind="cudnn-attention-off",
    sentence=(
        "Call `torch.backends.cuda.enable_cudnn_sdp(False)` once at the start: the other fused attention kernels need "
        "no plan. Or pad every batch to one of a few lengths (pad_to_multiple_of=64)."
    ),
    owner="setting",
    gives_up="The last bits of attention's results differ.",
    example=Example(
        setup="from torch.nn.functional import scaled_dot_product_attention",
        once="torch.backends.cuda.enable_cudnn_sdp(False)",
        before=_ATTEND,
        after=_ATTEND,
        result="y",
    ),
)

_CONVOLVE = "y = layer(x[None, None, : 64 + step])"

AUTOTUNING_OFF = Recipe(
    kind="autotuning-off",
    sentence=(
        "Pad or resize the inputs to a few fixed sizes. If cuDNN's autotuning is on, also set "
        "`torch.backends.cudnn.benchmark = False`: it pays only where sizes repeat."
    ),
    gives_up="Another algorithm may round differently.",
    example=Example(
        setup='layer = torch.nn.Conv2d(1, 4, 3).to("cuda")\ntorch.backends.cudnn.benchmark = True',
        once="torch.backends.cudnn.benchmark = False",
        before=_CONVOLVE,
        after=_CONVOLVE,
        result="y",
    ),
)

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
