"""Fixes for waits that the program asks for, or that a setting causes."""

from syncscope.fixes.recipe import Example, Recipe

_SIDE_WORK = (
    "side.wait_stream(torch.cuda.current_stream())\nwith torch.cuda.stream(side):\n    y = x * 2\n"
    "{}\nsums.append(y.sum())"
)
_JOIN = (
    "torch.cuda.current_stream().wait_stream(side)\nx.record_stream(side)\ny.record_stream(torch.cuda.current_stream())"
)

WAIT_BEFORE_REFILL = Recipe(
    kind="wait-before-refill",
    sentence=(
        "An upload from pinned memory is in flight here. If each step has a fresh pinned tensor, as from a DataLoader, "
        "remove the wait. If you refill one buffer, take `sent = torch.cuda.current_stream().record_event()` right "
        "after the copy, and call `sent.synchronize()` before you write to it."
    ),
    example=Example(
        setup="sums, pinned = [], torch.empty(256, 256).pin_memory()",
        once="sent = torch.cuda.Event()",
        before="pinned.copy_(batch)\nsums.append(pinned.cuda(non_blocking=True).sum())\ntorch.cuda.synchronize()",
        after=(
            "sent.synchronize()\npinned.copy_(batch)\ny = pinned.cuda(non_blocking=True)\n"
            "sent = torch.cuda.current_stream().record_event()\nsums.append(y.sum())"
        ),
        result="sums",
    ),
)

LET_THE_GPU_WAIT = Recipe(
    kind="wait-on-gpu",
    sentence=(
        "This wait keeps two streams in order, so do not just remove it. Let the GPU wait: "
        "`torch.cuda.current_stream().wait_stream(side)`, or event.wait(). Call `.record_stream(` with the other "
        "stream on each tensor that both use. If the host refills a buffer or reads one after this, it must still "
        "wait for that copy."
    ),
    example=Example(
        setup="sums, side = [], torch.cuda.Stream()",
        before=_SIDE_WORK.format("torch.cuda.synchronize()"),
        after=_SIDE_WORK.format(_JOIN),
        result="sums",
    ),
)

ASK_ONCE = Recipe(
    kind="ask-once",
    sentence=(
        "If only the GPU needs the result, use `done.wait()`. If the host does, ask once a step, and use the result "
        "only once the answer is yes."
    ),
    example=Example(
        setup="sums = []",
        before=(
            "y = x @ x\ndone = torch.cuda.current_stream().record_event()\nwhile not done.query():\n    pass\n"
            "sums.append(y.sum())"
        ),
        after="y = x @ x\ndone = torch.cuda.current_stream().record_event()\ndone.wait()\nsums.append(y.sum())",
        result="sums",
    ),
)

KEEP_RATE_LIMITER = Recipe(
    kind="keep-rate-limiter",
    sentence=(
        "Leave it. It keeps the host from gathering more layers than fit in memory, while the GPU has work queued. "
        "limit_all_gathers=False turns it off, at the cost of memory."
    ),
    owner="needed",
)

BLOCK_OUTSIDE_LOOP = Recipe(
    kind="jax-block-outside-loop", sentence="Keep it only around what you time, outside the loop."
)

UNSET_LAUNCH_BLOCKING = Recipe(
    kind="unset-launch-blocking",
    sentence="Unset {variable}: look in the shell, the job script, the container image and os.environ.",
    defaults={"variable": "CUDA_LAUNCH_BLOCKING"},
    owner="setting",
    example=Example(
        before="# CUDA_LAUNCH_BLOCKING=1 python train.py\ny = x @ x",
        after="# python train.py\ny = x @ x",
        result="y",
        before_environment={"CUDA_LAUNCH_BLOCKING": "1"},
    ),
)

RELIEVE_ALLOCATOR = Recipe(
    kind="relieve-allocator",
    sentence=(
        "Unset PYTORCH_NO_CUDA_MEMORY_CACHING (or _HIP_) if it is set. Otherwise memory is running out: lower the "
        "batch size, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
    ),
    owner="setting",
)
