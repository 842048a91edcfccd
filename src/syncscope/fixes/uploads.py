"""Uploads that the host need not wait for."""

from syncscope.fixes.recipe import Example, Recipe

_SUMS = "sums = []"
_LARGE = f"{_SUMS}\ndataset = torch.randn(8, 2048, 1024)"

PIN_AND_UPLOAD = Recipe(
    kind="pin-and-upload",
    sentence=(
        "Upload from pinned memory without waiting: `{source}.pin_memory().to({device}, non_blocking=True)`. Pinning "
        "copies on the host, so do it in another thread if the tensor is large. If it never changes, upload it once."
    ),
    defaults={"source": "batch", "device": '"cuda"'},
    example=Example(
        setup=_SUMS,
        before='sums.append(batch.to("cuda").sum())',
        after='sums.append(batch.pin_memory().to("cuda", non_blocking=True).sum())',
        result="sums",
    ),
)

_LOADER = "from torch.utils.data import DataLoader\n\n" + _LARGE + "\nbatches = iter(DataLoader(dataset))"
_PINNED_LOADER = "batches = iter(DataLoader(dataset, pin_memory=True))"
_ASYNC_UPLOAD = 'sums.append(next(batches).to("cuda", non_blocking=True).sum())'

PIN_LOADER_AND_UPLOAD = Recipe(
    kind="pin-loader-and-upload",
    sentence=(
        "If the tensor comes from the DataLoader, give that `pin_memory=True`; else call .pin_memory() on it. Then "
        "pass `non_blocking=True` here. It takes both."
    ),
    example=Example(
        setup=_LOADER,
        once=_PINNED_LOADER,
        before='sums.append(next(batches).to("cuda").sum())',
        after=_ASYNC_UPLOAD,
        result="sums",
    ),
)

PIN_LOADER = Recipe(
    kind="pin-loader",
    sentence="If the tensor comes from the DataLoader, give that `pin_memory=True`; else call .pin_memory() on it.",
    owner="setting",
    one_edit=True,
    example=Example(setup=_LOADER, once=_PINNED_LOADER, before=_ASYNC_UPLOAD, after=_ASYNC_UPLOAD, result="sums"),
)

UPLOAD_WITHOUT_WAITING = Recipe(
    kind="non-blocking-upload",
    sentence=(
        "Pass `non_blocking=True`; the source is pinned already. If you fill the same pinned buffer again, first wait "
        "for this copy: `sent = torch.cuda.current_stream().record_event()` after it, and `sent.synchronize()` before "
        "you write."
    ),
    example=Example(
        setup=f"{_SUMS}\npinned = torch.empty(256, 256).pin_memory()",
        once="sent = torch.cuda.Event()",
        before='pinned.copy_(batch)\nsums.append(pinned.to("cuda").sum())',
        after=(
            'sent.synchronize()\npinned.copy_(batch)\nsums.append(pinned.to("cuda", non_blocking=True).sum())\n'
            "sent = torch.cuda.current_stream().record_event()"
        ),
        result="sums",
    ),
)
