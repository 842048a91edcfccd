"""cuDNN's autotuning, which searches again for each new size."""

from syncscope.fixes.change import Change
from syncscope.fixes.program import switches
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer

_CONVOLVE = "y = layer(x[None, None, : 64 + step])"

AUTOTUNING_OFF = Recipe(
    kind="autotuning-off",
    sentence=("{lead} `torch.backends.cudnn.benchmark = False`: the search helps only if sizes repeat."),
    defaults={"lead": "Pad or resize the inputs to a few fixed sizes. If cuDNN's autotuning is on, also set"},
    gives_up="Another algorithm may round differently.",
    example=Example(
        setup='layer = torch.nn.Conv2d(1, 4, 3).to("cuda")\ntorch.backends.cudnn.benchmark = True',
        once="torch.backends.cudnn.benchmark = False",
        before=_CONVOLVE,
        after=_CONVOLVE,
        result="y",
    ),
)


def _write(request: Request) -> Change:
    change = Change("Turn cuDNN's autotuning off", [], AUTOTUNING_OFF.gives_up or "")
    switches.turn_off(change, request, "cudnn.benchmark", under_lightning="benchmark")
    return change


WRITER = Writer(_write, [AUTOTUNING_OFF])
