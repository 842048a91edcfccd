"""A cache of a fixed size for generate()."""

from syncscope.fixes.recipe import Example, Recipe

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
