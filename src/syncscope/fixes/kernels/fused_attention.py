"""Attention that is written out becomes one fused kernel."""

import ast
import re

from syncscope.fixes.change import Change
from syncscope.fixes.program import models
from syncscope.fixes.program.attention import written_attention
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, scopes, syntax
from syncscope.source.edits import DeclinedError
from syncscope.source.python import file_of, text_of

FUSE_ATTENTION = Recipe(
    kind="fuse-attention",
    sentence=(
        "Replace the two products and the softmax with `torch.nn.functional.scaled_dot_product_attention(q, k, v)`, "
        "which divides by the root of the head size itself; in its boolean mask, True means attend. In transformers, "
        'pass attn_implementation="sdpa".'
    ),
    gives_up="The attention weights are not returned, and rounding and dropout's random numbers change.",
    example=Example(
        before="q, k, v = x[:192].view(3, 1, 4, 64, 64)\ny = (q @ k.mT / 64**0.5).softmax(-1) @ v",
        after="q, k, v = x[:192].view(3, 1, 4, 64, 64)\ny = torch.nn.functional.scaled_dot_product_attention(q, k, v)",
        result="y",
    ),
)

FIT_FUSED_ATTENTION = Recipe(
    kind="fit-fused-attention",
    sentence=(
        "scaled_dot_product_attention fell back to its unfused form. Give it 4-D inputs (batch, head, position, "
        "channel) with a head size that is a multiple of 8, not in float64, and check that no sdpa_kernel() forbids "
        "the fused ones."
    ),
    gives_up="Rounding and dropout's random numbers change.",
    example=Example(
        setup="from torch.nn.functional import scaled_dot_product_attention",
        before="q = x.view(16, 64, 64)\ny = scaled_dot_product_attention(q, q, q)",
        after="q = x.view(1, 16, 64, 64)\ny = scaled_dot_product_attention(q, q, q)[0]",
        result="y",
    ),
)


def _write(request: Request) -> Change:
    request.need("torch", "2.1")
    change = Change("Fuse the attention", [], "Rounding differs.")
    if request.facts:
        uses = models.uses(request) if request.finding else models.on_gpu(request)
        places: list[ast.AST] = [*models.classes(request, [name for each in uses for name in each.model.layers])]
        files = dict.fromkeys(map(file_of, places))
        places += [each for file in files for each in file.tree.body if isinstance(each, ast.FunctionDef)]
    else:
        places = [file.tree for file in request.sources("softmax")]
    for attention in (each for place in places if "softmax" in ast.unparse(place) for each in written_attention(place)):
        if _is_the_fallback(attention.product):
            continue
        passed = [text_of(attention.query), text_of(attention.key), text_of(attention.value)]
        passed += [f"{name}={code}" for name, code in attention.options.items()]
        module = scopes.spelling(attention.product, "torch.nn.functional")
        change.edits += editing.importing(attention.product, "torch") if "." in module else []
        change.edits += map(editing.remove, attention.statements)
        change.edits.append(
            editing.replace_by_call(attention.product, f"{module}.scaled_dot_product_attention", passed)
        )
        if "dropout_p" in attention.options:
            change.doubt("Dropout draws other random numbers.")
            change.redraws = True
        if "attn_mask" in attention.options:
            change.doubt("A fully masked row gives zeros, where it gave NaN or an even mix.")
    if not change.edits:
        raise DeclinedError("no softmax between two products was found whose weights are used for nothing else")
    return change


def _is_the_fallback(product: ast.expr) -> bool:
    """The program has the fused call in the other branch, and keeps this one for where that cannot run."""
    tests = (each for each in syntax.ancestors(product) if isinstance(each, ast.If))
    return any(re.search("scaled_dot_product_attention|flash_attn", ast.unparse(each)) for each in tests)


WRITER = Writer(_write, [FUSE_ATTENTION], unasked=True)
