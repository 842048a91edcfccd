"""Loader workers that outlive an epoch."""

from syncscope.fixes.recipe import Example, Recipe

_EPOCH = "sums.append(sum(each.sum() for each in loader))"

KEEP_WORKERS = Recipe(
    kind="persistent-workers",
    sentence="Give the DataLoader `persistent_workers=True`, so that its workers outlive an epoch.",
    owner="setting",
    gives_up="Workers keep their copy of the dataset, so a change to it between epochs does not reach them.",
    example=Example(
        setup=(
            "from torch.utils.data import DataLoader\n\ndataset, sums = torch.randn(16, 8), []\n"
            "loader = DataLoader(dataset, 4, num_workers=1)"
        ),
        once="loader = DataLoader(dataset, 4, num_workers=1, persistent_workers=True)",
        before=_EPOCH,
        after=_EPOCH,
        result="sums",
    ),
)
