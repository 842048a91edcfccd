"""Fixes for a data loader that more workers cannot help, or not enough."""

from syncscope.fixes.recipe import Example, Recipe

_LOADER = "from torch.utils.data import DataLoader\n\ndata, sums = torch.randn(64, 64), []"
_EPOCH = "for rows in loader:\n    sums.append(rows.sum())"
_CHEAPER = "make samples cheaper: decode once and cache, or augment on the GPU"

BATCHES_ON_GPU = Recipe(
    kind="batches-on-gpu",
    sentence=(
        'Workers will not help. Move the tensors to the GPU once if they fit, with `data.to("cuda")`, and take each '
        "batch in one call, `data[rows]`, with `rows` from `torch.randperm(len(data), device=data.device).split(size)`."
    ),
    gives_up="The samples come in another random order, and take GPU memory.",
    example=Example(
        setup=f"{_LOADER}\nsize = 4",
        once='data = data.to("cuda")',
        before='sums.append(sum(each.to("cuda").double().sum() for each in DataLoader(data, size, shuffle=True)))',
        after=(
            "order = torch.randperm(len(data), device=data.device).split(size)\n"
            "sums.append(sum(data[rows].double().sum() for rows in order))"
        ),
        result="sums",
    ),
)

USE_ALL_CORES = Recipe(
    kind="workers-for-all-cores",
    sentence=f"Give the DataLoader {{workers_words}}, which is all that the cores allow. To gain more, {_CHEAPER}.",
    defaults={"workers_words": "num_workers=2"},
    gives_up="More workers change the random augmentations. An IterableDataset must split its data among them.",
    example=Example(
        setup=f"{_LOADER}\nbatches = iter(DataLoader(data, 4))",
        once="batches = iter(DataLoader(data, 4, num_workers=2))",
        before="sums.append(next(batches).sum())",
        after="sums.append(next(batches).sum())",
        result="sums",
    ),
)

ONE_ITERATOR = Recipe(
    kind="one-iterator",
    sentence=(
        "Take batch after batch from one pass: `batches = (batch for _ in itertools.count() for batch in loader)` "
        "before the loop, and `next(batches)` in it. Only then can workers help."
    ),
    gives_up="No sample comes twice in an epoch. An epoch's last batch may be smaller.",
    example=Example(
        setup=f"import itertools\n{_LOADER}\nloader = DataLoader(data.round(), 64, shuffle=True)",
        once="batches = (batch for _ in itertools.count() for batch in loader)",
        before="sums.append(next(iter(loader)).sum())",
        after="sums.append(next(batches).sum())",
        result="sums",
    ),
)

CHEAPER_SAMPLES = Recipe(
    kind="cheaper-samples",
    sentence=f"No core is free for a higher num_workers. Give the job more cores, or {_CHEAPER}.",
)

RECEIVE_IN_THREAD = Recipe(
    kind="receive-in-thread",
    sentence=(
        "Give the DataLoader `pin_memory=True`, so that another thread receives the batches from the workers. Fewer, "
        "larger tensors in a batch help too. More workers will not."
    ),
    owner="setting",
    example=Example(
        setup=f"{_LOADER}\nloader = DataLoader(data, 32)",
        once="loader = DataLoader(data, 32, pin_memory=True)",
        before=_EPOCH,
        after=_EPOCH,
        result="sums",
    ),
)
