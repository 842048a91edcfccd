"""Fixes for a number that is read back from the GPU."""

from syncscope.fixes.recipe import Example, Recipe

PRINT_LATER = Recipe(
    kind="print-later",
    sentence="Print every N steps, or keep `x[0, :4].detach().clone()` in a list and print that when the loop ends.",
    example=Example(
        setup="lines = []",
        before="lines.append(str(x[0, :4]))",
        after="lines.append(x[0, :4].detach().clone())",
        finish="lines = [str(each) for each in lines]",
        result="lines",
    ),
)

SIZE_ON_HOST = Recipe(
    kind="size-on-host",
    sentence="Keep {size} as a Python int from the start, not as a tensor or a buffer on the GPU.",
    defaults={"size": "the size"},
    example=Example(
        setup='size = torch.tensor(8, device="cuda")',
        once="size = int(size)",
        before="y = torch.nn.functional.adaptive_avg_pool1d(x, int(size))",
        after="y = torch.nn.functional.adaptive_avg_pool1d(x, size)",
        result="y",
    ),
)

TABLE_ON_GPU = Recipe(
    kind="table-on-gpu",
    sentence=(
        "{lead}Make {table} a GPU tensor once, and look up with `{table}[{index}[None]][0]`: an index with no "
        "dimensions is still read. If the table holds text or objects, collect the indices and look them up later."
    ),
    defaults={"lead": "", "table": "table", "index": "index"},
    example=Example(
        setup="table = torch.linspace(0, 1, 256)",
        once='table = table.to("cuda")',
        before="index = x[0].argmax()\ny = x * table[index.item()]",
        after="index = x[0].argmax()\ny = x * table[index[None]][0]",
        result="y",
    ),
)

GIVE_GROUP_COUNT = Recipe(
    kind="give-group-count",
    sentence="Pass the number of groups yourself: in PyTorch Geometric, size=batch.num_graphs or dim_size=.",
    example=Example(
        setup='group = torch.arange(256, device="cuda") // 32',
        before="y = x.new_zeros(int(group.max()) + 1, 256).index_add_(0, group, x)",
        after="y = x.new_zeros(8, 256).index_add_(0, group, x)",
        result="y",
    ),
)

PASS_A_NUMBER = Recipe(
    kind="pass-a-number",
    sentence="Give {op} a Python number where it takes a size, an index or a value, not a GPU tensor.",
    defaults={"op": "aten::arange"},
    example=Example(
        setup='length = torch.tensor(8, device="cuda")',
        before='y = x[0, :8] + torch.arange(length, device="cuda")',
        after='y = x[0, :8] + torch.arange(8, device="cuda")',
        result="y",
    ),
)

FETCH_JAX_ARRAYS_LATER = Recipe(
    kind="jax-fetch-later",
    sentence=(
        "Keep metrics as jax.Arrays, and fetch them with jax.device_get every N steps; or read the value of the step "
        "before, after dispatching this one."
    ),
)

ACCUMULATE_IN_TENSORFLOW = Recipe(
    kind="tensorflow-accumulate",
    sentence=(
        "Accumulate in a float32 tf.Variable or a Keras metric and read it every N steps. In Keras, pass "
        "steps_per_execution to compile()."
    ),
)

SKIP_LINALG_CHECK = Recipe(
    kind="linalg-ex",
    sentence="Call `torch.linalg.{function}_ex`, and check the info tensor that it also returns when you log.",
    defaults={"function": "cholesky"},
    gives_up="The immediate error. Until you check, a singular matrix gives NaN or inf.",
    example=Example(
        setup='eye = torch.eye(256, device="cuda")',
        before="factor = torch.linalg.cholesky(x @ x.T + 256 * eye)",
        after="factor, info = torch.linalg.cholesky_ex(x @ x.T + 256 * eye)",
        result="factor",
    ),
)

KEEP_TOKENS = Recipe(
    kind="keep-tokens",
    sentence=(
        "If this is the next token or a predicted class, leave it on the GPU: feed the tensor back in, collect it "
        "with `tokens.append(token)`, and read all with `torch.stack(tokens).tolist()` at the end. To stop early, "
        "check every few steps."
    ),
    example=Example(
        setup="tokens = []",
        before="token = x[0].argmax()\ntokens.append(token.item())",
        after="token = x[0].argmax()\ntokens.append(token)",
        finish="tokens = torch.stack(tokens).tolist()",
        result="tokens",
    ),
)

KEEP_IT_RARE = Recipe(
    kind="keep-it-rare", sentence="It does not happen in every step. Leave it, or do it even less often."
)
