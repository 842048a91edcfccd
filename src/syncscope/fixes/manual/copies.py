"""Fixes for copies between the host and the GPU.

PyTorch's cache of pinned memory hands a block out again only once its copy is done, so a fresh tensor for each copy is
safe. It is cheap too, until the cache has no free block.
"""

from msgspec.structs import replace

from syncscope.fixes.recipe import Example, Recipe

_SUMS = "sums = []"

UPLOAD_CONTIGUOUS = Recipe(
    kind="upload-contiguous",
    sentence=(
        "{view} is not contiguous, so it goes through pageable memory even from a pinned tensor. Upload the whole "
        "pinned tensor, with `{source}.to({device}, non_blocking=True)`, and take the view on the GPU. If the view is "
        "a small part, store it as a contiguous tensor of its own."
    ),
    defaults={"view": "The source", "source": "pinned", "device": '"cuda"'},
    example=Example(
        setup=f"{_SUMS}\npinned = torch.randn(4096, 2048).pin_memory()",
        before='sums.append(pinned[:, :1024].to("cuda", non_blocking=True).sum(1))',
        after='sums.append(pinned.to("cuda", non_blocking=True)[:, :1024].sum(1))',
        result="sums",
    ),
)

_READ_LATER = Example(
    setup="results = []",
    once="pending = []",
    before="results.append(x.cpu().sum())",
    after=(
        'pending.append((x.to("cpu", non_blocking=True), torch.cuda.current_stream().record_event()))\n'
        "if len(pending) > 1:\n    values, done = pending.pop(0)\n    done.synchronize()\n"
        "    results.append(values.sum())"
    ),
    finish="for values, done in pending:\n    done.synchronize()\n    results.append(values.sum())",
    result="results",
)
_HOW_TO_READ_LATER = (
    'start the copy with `{source}.to("cpu", non_blocking=True)`, take '
    "`torch.cuda.current_stream().record_event()` as done, and read a step later, after `done.synchronize()`."
)

DOWNLOAD_LATER = Recipe(
    kind="download-later",
    sentence=(
        "Keep the results on the GPU and copy them once, at the end. If the host needs them during the loop, "
        f"{_HOW_TO_READ_LATER}"
    ),
    defaults={"source": "x"},
    example=_READ_LATER,
)

DOWNLOAD_TO_PINNED = Recipe(
    kind="download-to-pinned",
    sentence=f"Let PyTorch make a pinned destination: {_HOW_TO_READ_LATER} Before that wait, the destination holds old "
    "data.",
    defaults={"source": "x"},
    example=replace(
        _READ_LATER,
        setup="results, buffer = [], torch.empty(256, 256)",
        before="results.append(buffer.copy_(x, non_blocking=True).sum())",
    ),
)

WAIT_FOR_DOWNLOAD_LATER = Recipe(
    kind="wait-for-download-later",
    sentence=(
        "Keep a wait: without one the host reads the data before it has arrived. To hide it, record an event after "
        "the copy (`torch.cuda.current_stream().record_event()`), queue the next step, and call `done.synchronize()` "
        "on that event just before you read, a step later."
    ),
    owner="needed",
    example=replace(
        _READ_LATER,
        before='values = x.to("cpu", non_blocking=True)\ntorch.cuda.synchronize()\nresults.append(values.sum())',
    ),
)

HIDE_NEEDED_WAIT = Recipe(
    kind="hide-needed-wait",
    sentence=(
        "The host needs this value, so the wait has to stay. To hide it, work on two halves in turn: start one's "
        'copy with `.to("cpu", non_blocking=True)`, record an event, queue the other half, and call '
        "`done.synchronize()` on the event before you read."
    ),
    owner="needed",
    example=_READ_LATER,
)

KEEP_FINAL_READ = Recipe(
    kind="keep-final-read",
    sentence=(
        "This is the result, and the host needs it. Its wait is the GPU finishing the work. With several requests, "
        "queue the next one before you read this one."
    ),
    owner="needed",
)

PRELOAD_ON_SIDE_STREAM = Recipe(
    kind="preload-on-side-stream",
    sentence=(
        "In that thread, copy from pinned memory inside `with torch.cuda.stream(side):`, with non_blocking=True, and "
        "call `side.synchronize()` before you hand the batch over. The thread that takes it must call "
        "`.record_stream(torch.cuda.current_stream())` on it, or the next upload can overwrite it while it is in use."
    ),
    example=Example(
        setup=f"{_SUMS}\nside = torch.cuda.Stream()",
        before="ready = batch.cuda()  # In the preloading thread\nsums.append(ready.sum())",
        after=(
            "# In the preloading thread\nwith torch.cuda.stream(side):\n"
            "    ready = batch.pin_memory().cuda(non_blocking=True)\nside.synchronize()  # Waits for this copy alone\n"
            "# In the training thread\nready.record_stream(torch.cuda.current_stream())\nsums.append(ready.sum())"
        ),
        result="sums",
    ),
)

UPLOAD_ON_SIDE_STREAM = Recipe(
    kind="upload-on-side-stream",
    sentence=(
        "Upload the next batch inside `with torch.cuda.stream(side):` while this one computes. Before you use it, call "
        "`torch.cuda.current_stream().wait_stream(side)` and `.record_stream(torch.cuda.current_stream())` on it. Or "
        "send less: upload uint8 and convert on the GPU."
    ),
    example=Example(
        setup=f"{_SUMS}\nside = torch.cuda.Stream()",
        before="sums.append(batch.pin_memory().cuda(non_blocking=True).sum())",
        after=(
            "with torch.cuda.stream(side):\n    ready = batch.pin_memory().cuda(non_blocking=True)\n"
            "torch.cuda.current_stream().wait_stream(side)\nready.record_stream(torch.cuda.current_stream())\n"
            "sums.append(ready.sum())"
        ),
        result="sums",
    ),
)

RELEASE_PINNED_TENSORS = Recipe(
    kind="release-pinned-tensors",
    sentence=(
        "Release each pinned tensor after use, so that PyTorch can reuse its block. Keep their sizes similar. For "
        "uploads, DataLoader(pin_memory=True) with workers pins in a thread of its own."
    ),
    example=Example(
        setup=f"{_SUMS}\nkept = []",
        before="kept.append(batch.repeat(64, 1).pin_memory())\nsums.append(kept[-1].cuda(non_blocking=True).sum())",
        after="sums.append(batch.repeat(64, 1).pin_memory().cuda(non_blocking=True).sum())",
        result="sums",
    ),
)

REUSE_PINNED_BUFFER = Recipe(
    kind="reuse-pinned-buffer",
    sentence=(
        "Do not pin new memory in each step. Make one buffer of the largest size, with `pin_memory=True`, and copy "
        "into it. After each upload, take `sent = torch.cuda.current_stream().record_event()`, and call "
        "`sent.synchronize()` before you fill the buffer again."
    ),
    example=Example(
        setup=f"{_SUMS}\nkept = []",
        once="buffer, sent = torch.empty(256 * 64, 256, pin_memory=True), torch.cuda.Event()",
        before="kept.append(batch.repeat(64, 1).pin_memory())\nsums.append(kept[-1].cuda(non_blocking=True).sum())",
        after=(
            "sent.synchronize()\nsums.append(buffer.copy_(batch.repeat(64, 1)).cuda(non_blocking=True).sum())\n"
            "sent = torch.cuda.current_stream().record_event()"
        ),
        result="sums",
    ),
)
