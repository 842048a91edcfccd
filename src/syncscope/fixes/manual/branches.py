"""Fixes for Python code that decides on a GPU tensor."""

from syncscope.fixes.recipe import Example, Recipe

CHOOSE_ON_GPU = Recipe(
    kind="choose-on-gpu",
    sentence=(
        "If it chooses between values, choose on the GPU: `torch.where(condition, a, b)`, where both must be safe to "
        "compute. If it is a check (for NaN, or the end of a sequence), run it only every N steps."
    ),
    example=Example(
        setup="chosen = []",
        before="a, b = x * 2, -x\nchosen.append(a if x[0, 0] > 0 else b)",
        after="a, b, condition = x * 2, -x, x[0, 0] > 0\nchosen.append(torch.where(condition, a, b))",
        result="chosen",
    ),
)

EXIT_RARELY = Recipe(
    kind="exit-rarely",
    sentence=(
        "Check only every few iterations (`step % 8 == 0 and {test}`), and keep finished results from changing with "
        "`torch.where(done, old, new)`."
    ),
    defaults={"test": "done.all()"},
    gives_up="Up to 7 more iterations run, and their work is thrown away.",
    example=Example(
        setup='old, done = torch.zeros(256, device="cuda"), torch.zeros(256, dtype=torch.bool, device="cuda")',
        before=(
            "if not done.all():\n    new = old + x[0].abs() + 1\n    old = torch.where(done, old, new)\n"
            "    done = old > 3"
        ),
        after=(
            "if not (step % 8 == 0 and done.all()):\n    new = old + x[0].abs() + 1\n"
            "    old = torch.where(done, old, new)\n    done = old > 3"
        ),
        result="old",
    ),
)


def _reduction(kind: str, python: str, tensor: str, remark: str) -> Recipe:
    return Recipe(
        kind=kind,
        sentence="Python's {builtin} asks the GPU "
        + remark
        + ". Write `{call}`, which stays on the GPU until you branch on it.",
        defaults={"builtin": python.partition("(")[0], "call": tensor},
        example=Example(
            before=f"a, b = x[0, 0], x[0, 1]\nvalues = x[0, :8].clamp(min=0)\nanswer = {python}",
            after=f"a, b = x[0, 0], x[0, 1]\nvalues = x[0, :8].clamp(min=0)\nanswer = {tensor}",
            result="float(answer)",
        ),
    )


REDUCE_ON_GPU = _reduction("reduce-on-gpu", "max(values)", "values.max()", "about one element after another")
COMPARE_ON_GPU = _reduction(
    "compare-on-gpu", "max(a, b)", "torch.maximum(torch.as_tensor(a), torch.as_tensor(b))", "which is larger"
)
SEARCH_ON_GPU = _reduction("search-on-gpu", "0 in values", "(values == 0).any()", "whether it holds the value")
