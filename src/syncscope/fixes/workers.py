"""As many loader workers as the step needs."""

from syncscope.fixes.recipe import Example, Recipe

_LOADER = (
    "from torch.utils.data import DataLoader\n\ndataset, sums = torch.randn(64, 64), []\n"
    "batches = iter(DataLoader(dataset, 4))"
)
_WORKERS = Example(
    setup=_LOADER,
    once="batches = iter(DataLoader(dataset, 4, num_workers=2, persistent_workers=True))",
    before="sums.append(next(batches).sum())",
    after="sums.append(next(batches).sum())",
    result="sums",
)
_SAMPLES_MAY_DIFFER = (
    "Random augmentations draw other numbers, and an IterableDataset must split itself between workers."
)

ADD_WORKERS = Recipe(
    kind="add-workers",
    sentence=(
        "Give the DataLoader `num_workers={workers}` and `persistent_workers=True`: that many keep up with the rest of "
        "the step, if each has a core."
    ),
    defaults={"workers": "2"},
    gives_up=_SAMPLES_MAY_DIFFER,
    example=_WORKERS,
)

MORE_WORKERS = Recipe(
    kind="more-workers",
    sentence=(
        "Raise num_workers: it takes about {factor} times as many to keep up, if each has a core. Or make samples "
        "cheaper: decode once and cache, or augment on the GPU."
    ),
    defaults={"factor": "2"},
    gives_up=_SAMPLES_MAY_DIFFER,
    example=_WORKERS,
)
