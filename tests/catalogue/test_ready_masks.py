"""A 4-D boolean mask is right only under SDPA, so the advice must be given only there."""

import traceback

import pytest
from catalogue.example_runs import ENTRIES

from syncscope.catalogue import load_catalogue
from syncscope.findings.report import Frame

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
MASKS = {"right": [1, 1, 1, 1, 0, 0], "left": [0, 0, 1, 1, 1, 1], "none": [1] * 6}
each_entry = pytest.mark.parametrize(
    ("key", "kind"), [("transformers/padding-mask", "bert"), ("transformers/causal-mask", "llama")]
)


class Advised(torch.overrides.TorchFunctionMode):
    """Collects the catalogue's entry for each read that would sync on a GPU."""

    def __init__(self):
        self.keys = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("__bool__", "item"):
            stack = [each for each in traceback.extract_stack()[:-1] if "transformers" in each.filename]
            frames = [Frame(file=each.filename, function=each.name, line=1, source=each.line) for each in stack]
            entry = load_catalogue().match(frames, (), "download")
            self.keys.add(entry and entry.key)
        return function(*args, **kwargs or {})


def run(code, kind, attention, padding):
    """The hidden states of the real tokens, and the entries that the run would be given."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, pad_token_id=0, initializer_range=0.5)
    model = transformers.AutoModel.from_config(config, attn_implementation=attention).eval()
    mask = torch.tensor([MASKS["none"], MASKS[padding]])
    names = {"torch": torch, "model": model, "ids": torch.randint(3, 64, (2, 6)), "mask": mask}
    with Advised() as advised:
        exec(code, names)
    return names["output"].last_hidden_state[mask.bool()], advised.keys


@each_entry
@pytest.mark.parametrize("padding", MASKS)
def test_under_sdpa_the_mask_keeps_the_results_and_removes_the_read(key, kind, padding):
    (before, advised), (after, left) = (
        run(code, kind, "sdpa", padding) for code in (ENTRIES[key].before, ENTRIES[key].after)
    )
    torch.testing.assert_close(after, before, rtol=1e-4, atol=1e-4)
    assert key in advised - left


@each_entry
def test_under_eager_attention_the_mask_would_be_wrong_and_is_not_advised(key, kind):
    (before, advised), (after, _) = (
        run(code, kind, "eager", "right") for code in (ENTRIES[key].before, ENTRIES[key].after)
    )
    assert key not in advised
    assert not torch.allclose(after, before, atol=1e-3), "it is right now, so the entry's warning can go"
