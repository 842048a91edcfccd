"""A cache of a fixed size for generate()."""

import ast

from syncscope.fixes.change import Change
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, scopes, syntax, values
from syncscope.source.edits import DeclinedError

_SHARED = "Before transformers 5, the model keeps one cache for all calls: threads that share it get wrong answers."
_GENERATE = "tokens = model.generate(x[:2, :8].abs().long(), max_new_tokens=4, min_new_tokens=4{})"

STATIC_CACHE = Recipe(
    kind="static-cache",
    sentence=(
        'Use a static cache: pass `cache_implementation="static"` to generate(), which then compiles each token\'s '
        "pass "
        "into a CUDA graph. Compiling the model alone gains nothing, since a growing cache has a new shape each time."
    ),
    owner="setting",
    gives_up=(
        "Memory for the whole cache from the start, and a minute or so to compile for each batch size and length. "
        + _SHARED
    ),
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


_OTHER_CACHES = (
    "past_key_values", "assistant_model", "use_cache", "num_beams", "penalty_alpha", "generation_config",
    "cache_implementation",
)  # fmt: skip


def _write(request: Request) -> Change:
    request.need("transformers", "4.38")
    gives_up = (
        "The last bits differ, which can change a generated token. Each new batch size or length compiles for a "
        "minute or so."
    )
    change = Change("Generate with a static cache", [], gives_up, may_cost=True)
    for call in _calls(request):
        if found := next((name for name in _OTHER_CACHES if syntax.keyword(call, name)), None):
            raise DeclinedError(f"generate() is given {found}, which may not go with a static cache")
        change.edits.append(editing.add_argument(call, 'cache_implementation="static"'))
    if not request.has("transformers", "5"):
        change.doubt(_SHARED, display_only=any(request.sources(r"(?i)\b(thread|flask|fastapi|gradio)")))
    return change


def _calls(request: Request) -> list[ast.Call]:
    if request.facts:
        ran = [call for model in request.facts.models for call in model.calls if call.through and call.stack]
        nodes = dict.fromkeys(request.node_at(call.stack[-1]) for call in ran)
        found = [each for each in nodes if isinstance(each, ast.Call) and syntax.method(each) == "generate"]
    else:
        found = [call for file in request.sources("transformers") for call in file.calls if _is_of_transformers(call)]
    if not found:
        raise DeclinedError("no call of generate() can be traced to a model of transformers")
    return found


def _is_of_transformers(call: ast.Call) -> bool:
    if syntax.method(call) != "generate":
        return False
    model = values.value_of(syntax.receiver(call))
    while syntax.method(model) in ("to", "cuda", "eval", "half", "bfloat16"):
        model = values.value_of(syntax.receiver(model))
    return scopes.name_of(model).startswith(("transformers.", "peft."))


WRITER = Writer(_write, [STATIC_CACHE], ["transformers/generate-mask"])
