"""`empty_cache()` in the loop."""

import ast

from syncscope.fixes.change import Change
from syncscope.fixes.program import statements, waits
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import syntax
from syncscope.source.edits import DeclinedError

KEEP_THE_CACHE = Recipe(
    kind="remove-empty-cache",
    sentence=(
        "Take empty_cache() out of the loop: it frees nothing that PyTorch could not reuse. If you added it to avoid "
        "running out of memory, {instead}."
    ),
    defaults={"instead": "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True instead"},
    example=Example(
        before="y = x.repeat(1024, 1).sum()\ntorch.cuda.empty_cache()",
        after="y = x.repeat(1024, 1).sum()",
        result="y",
    ),
)


def _write(request: Request) -> Change:
    if any(isinstance(each, ast.ExceptHandler) for each in syntax.ancestors(request.statement)):
        raise DeclinedError("it is there to recover from an error")
    removal = statements.removal(request.statement, "torch.cuda.empty_cache", "torch.cuda.memory.empty_cache")
    change = Change("Remove empty_cache()", [removal])
    waits.check(change, request, request.statement)
    if any(request.sources(r"(?m)^\s*(import|from) +(cupy|jax|tensorflow|vllm|onnxruntime|faiss|tensorrt)\b")):
        change.doubt("Another library on the same GPU cannot use the memory that torch keeps, and may run out.")
    return change


WRITER = Writer(_write, [KEEP_THE_CACHE])
