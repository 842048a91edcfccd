"""Fixes for a host that cannot keep up."""

from syncscope.fixes.recipe import Example, Recipe

PREFETCH = {
    "jax": Recipe(
        kind="jax-prefetch",
        sentence=(
            "Prepare batches ahead in another thread or process, and jax.device_put the next one while this step runs. "
            "In Keras, pass fit() a prefetched tf.data.Dataset, or a PyDataset with workers."
        ),
    ),
    "tensorflow": Recipe(
        kind="tensorflow-prefetch",
        sentence="Prepare batches ahead: map(f, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE).",
    ),
}

CUT_HOST_WORK = Recipe(
    kind="cut-host-work",
    sentence="{how}",
    defaults={"how": "Move that work onto the GPU, or do it less often."},
    example=Example(before='y = torch.tanh(batch).to("cuda")', after='y = torch.tanh(batch.to("cuda"))', result="y"),
)

FEWER_THREADS = Recipe(
    kind="fewer-threads",
    sentence="Use at most {threads}, with {setting}, or give the job more cores.",
    defaults={"threads": "4 threads", "setting": "torch.set_num_threads(n)"},
    example=Example(
        once="torch.set_num_threads(1)  # The cores that this process has to itself",
        before="y = batch @ batch",
        after="y = batch @ batch",
        result="y",
    ),
)

OWN_CORES = Recipe(
    kind="own-cores",
    sentence="Give the job cores of its own, or run fewer data loader workers and other programs beside it.",
)

_FORWARD = (
    'y, z = torch.ones(256, device="cuda"), torch.zeros(4)\n\ndef forward():\n    for _ in range(600):\n'
    "        y.mul_(1.0001)\n\n"
    "def cpu_job(parts):\n    z[parts] += 1"
)

INTERLEAVE = Recipe(
    kind="interleave",
    sentence="Interleave: {how}. Or set CUDA_SCALE_LAUNCH_QUEUES=4x, or make fewer launches with CUDA graphs.",
    defaults={"how": "split the host's work into pieces between the GPU calls"},
    example=Example(
        setup=_FORWARD,
        before="for part in range(4):\n    forward()\ncpu_job(slice(4))",
        after="for part in range(4):\n    forward()\n    cpu_job(part)",
        result="[y, z]",
    ),
)

PAD_FOR_ALLOCATOR = Recipe(
    kind="pad-for-allocator",
    sentence=(
        "Unset PYTORCH_NO_CUDA_MEMORY_CACHING (or _HIP_) if it is set, and remove empty_cache() calls. Otherwise pad "
        "inputs to a few sizes, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
    ),
    example=Example(
        before='length = 4000 + 8 * step\ny = torch.ones(length, 256, device="cuda") @ x',
        after='length = 4000 + 8 * step\ny = (torch.ones(-(-length // 256) * 256, 256, device="cuda") @ x)[:length]',
        result="y",
    ),
)

RECORD_LATER = Recipe(
    kind="record-later",
    sentence="Nothing to fix in the program. Record later steps: syncscope run skips the warm-up.",
    owner="needed",
    example=Example(
        setup="from torch.profiler import profile, schedule",
        before="with profile() as profiler:\n    for _ in range(5):\n        y = x @ x",
        after=(
            "with profile(schedule=schedule(wait=5, warmup=2, active=5, repeat=1)) as profiler:\n"
            "    for _ in range(12):\n        y = x @ x\n        profiler.step()"
        ),
        result="y",
    ),
)

SPACE_OUT = Recipe(
    kind="space-out",
    sentence=(
        "If this repeats (logging, evaluation, a checkpoint, a loader's restart), do it less often or in another "
        "thread. syncscope run times every step of a run, and shows how often it happens."
    ),
    example=Example(
        setup="saved = {}",
        before="saved[step] = x.cpu()",
        after="if step % 100 == 0:\n    saved[step] = x.cpu()",
        result="saved[0]",
    ),
)

_SAVE = (
    "import io\n\nsaved = {}\n\ndef save(step, state):\n    torch.save(state, file := io.BytesIO())\n"
    "    saved[step] = file.getvalue()"
)

SAVE_IN_BACKGROUND = Recipe(
    kind="save-in-background",
    sentence=(
        "Save less often, or write in another thread: take a copy first, with "
        '`{{name: value.to("cpu", copy=True) for name, value in state.items()}}`, since training goes on changing the '
        "originals. Wait for the last write before the next, and before you exit."
    ),
    example=Example(
        setup=_SAVE,
        once=(
            "from concurrent.futures import ThreadPoolExecutor\n\nwriter = ThreadPoolExecutor(1)\n"
            "writing = writer.submit(int)"
        ),
        before='state = {"weight": x}\nsave(step, state)\nx.zero_()',
        after=(
            'state = {"weight": x}\nwriting.result()\n'
            'writing = writer.submit(save, step, {name: value.to("cpu", copy=True) for name, value in state.items()})\n'
            "x.zero_()"
        ),
        finish="writing.result()",
        result='[torch.load(io.BytesIO(file), map_location="cpu") for file in saved.values()]',
    ),
)

FREEZE_GARBAGE = Recipe(
    kind="freeze-garbage",
    sentence=(
        "Call `gc.freeze()` once the model and the data are built, so that a collection skips them. Remove any "
        "gc.collect() from the loop."
    ),
    example=Example(
        setup="import gc", once="gc.freeze()", before="y = x * 2", after="y = x * 2", finish="gc.unfreeze()", result="y"
    ),
)

DO_LESS_OFTEN = Recipe(
    kind="less-often",
    sentence="{how}",
    defaults={"how": "Do it less often, or in another thread."},
    example=SPACE_OUT.example,
)
