"""Recordings that need their own harness: several ranks, other frameworks, other profiler modes."""

import json
import os
import shutil
import time
from pathlib import Path

import torch
import torchvision
from torch.profiler import ProfilerActivity, profile

from record import ACTIVITIES, export, step_ms, trace
from workloads import host_work, mlp

WORKLOADS = {}


def special(function):
    function.records_itself = True
    WORKLOADS[function.__name__] = function
    return function


def write_truth(folder, about, **facts):
    facts = dict(about=about, torch=torch.__version__, gpu=torch.cuda.get_device_name(), **facts)
    (folder / "truth.json").write_text(json.dumps(facts, indent=1) + "\n")
    print(" ", facts, flush=True)


def ddp_rank(rank, world, slow_rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=world)
    scratch = Path(f"rank{rank}").resolve()
    scratch.mkdir(exist_ok=True)
    os.chdir(scratch)
    model = torch.nn.parallel.DistributedDataParallel(mlp(1024, 6))
    x = torch.randn(4096 // world, 1024, device="cuda")

    def step():
        if rank == slow_rank:
            host_work(30)
        model(x).square().mean().backward()

    step_ms(step, 5)
    ms = step_ms(step, 20)
    trace(step, folder / f"rank{rank}.pt.trace.json.gz", 4)
    if rank == 0:
        about = (
            "DDP over gloo, all ranks on one GPU, global batch 4096. slow_rank does 30 ms of extra host work a step."
        )
        write_truth(folder, about, world_size=world, slow_rank=slow_rank, step_ms=round(ms, 3))


@special
def ddp(folder):
    for name, world, slow_rank in [
        ("world1", 1, None),
        ("world2", 2, None),
        ("world4", 4, None),
        ("world4_straggler", 4, 2),
    ]:
        target = (folder / name).resolve()
        target.mkdir()
        torch.multiprocessing.start_processes(ddp_rank, (world, slow_rank, target), world, start_method="fork")
        (target / "rendezvous").unlink(missing_ok=True)


@special
def profiler_modes(folder):
    """One loop with one .item() a step, recorded in the other ways people run the profiler."""
    model, x = mlp(2048, 4), torch.randn(1024, 2048, device="cuda")

    def step(module=model):
        host_work(1)
        return module(x).square().mean().item()

    step()
    for name, options in {
        "no_schedule": dict(activities=ACTIVITIES),
        "gpu_activity_only": dict(activities=[ProfilerActivity.CUDA]),
        "cpu_activity_only": dict(activities=[ProfilerActivity.CPU]),
        "everything_on": dict(
            activities=ACTIVITIES,
            with_stack=True,
            profile_memory=True,
            record_shapes=True,
            with_flops=True,
            with_modules=True,
            experimental_config=torch._C._profiler._ExperimentalConfig(verbose=True, enable_cuda_sync_events=True),
        ),
    }.items():
        with profile(**options) as profiler:
            for _ in range(5):
                step()
        export(profiler, folder / f"{name}.pt.trace.json.gz")
    compiled = torch.compile(model, mode="reduce-overhead")
    with torch.no_grad():
        step_ms(lambda: step(compiled), 4)
        trace(lambda: step(compiled), folder / "compiled_cuda_graph.pt.trace.json.gz", 5)
    write_truth(folder, profiler_modes.__doc__, syncs_per_trace=5)


@special
def launch_blocking(folder):
    """CUDA_LAUNCH_BLOCKING=1 left on: every launch waits for its kernel."""
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
    model, x = mlp(), torch.randn(1024, 4096, device="cuda")
    model(x)
    trace(lambda: (host_work(3), model(x)), folder / "before.pt.trace.json.gz", 4)
    write_truth(folder, launch_blocking.__doc__)


@special
def jax_loop(folder):
    """A JAX loop that calls float(loss) every step, and the same loop without; TensorFlow's profiler writes this format too."""
    import jax
    import jax.numpy as jnp

    weights, x = [jnp.full((4096, 4096), 1e-4) for _ in range(6)], jnp.ones((16384, 4096))

    @jax.jit
    def loss(weights, x):
        for w in weights:
            x = jnp.tanh(x @ w)
        return x.mean()

    def loop(read, steps):
        start = time.perf_counter()
        for number in range(steps):
            with jax.profiler.StepTraceAnnotation("train", step_num=number):
                host_work(6)
                value = loss(weights, x)
                read(value)
        value.block_until_ready()
        return round((time.perf_counter() - start) * 1e3 / steps, 3)

    variants = {"before": float, "after": id}
    loop(float, 3)
    times = {name: dict(step_ms=loop(read, 100)) for name, read in variants.items()}
    for name, read in variants.items():
        with jax.profiler.trace(f"jax_{name}"):
            loop(read, 6)
        for suffix in ("trace.json.gz", "xplane.pb"):
            shutil.copy(next(Path(f"jax_{name}").rglob(f"*.{suffix}")), folder / f"{name}.{suffix}")
    write_truth(folder, jax_loop.__doc__, jax=jax.__version__, variants=times)


@special
def large(folder):
    """DenseNet-121 training with loss.item() each step: a large trace for benchmarks."""
    model, images = torchvision.models.densenet121().cuda(), torch.randn(64, 3, 224, 224, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step():
        optimizer.zero_grad()
        loss = model(images).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()

    step_ms(step, 3)
    trace(step, folder / "densenet_train.pt.trace.json.gz", 12, with_stack=True, record_shapes=True)
    write_truth(folder, large.__doc__, traced_steps=12, syncs_per_step=1)


def keras_fit(backend):
    os.environ["KERAS_BACKEND"] = backend
    import keras
    import numpy as np

    layers = [keras.layers.Dense(256, activation="relu") for _ in range(3)]
    model = keras.Sequential([keras.Input((32,)), *layers, keras.layers.Dense(1)])
    model.compile("adam", "mse")
    data = np.random.rand(128 * 200, 33).astype("float32")

    def fit(steps):
        rows, start = data[: 128 * steps], time.perf_counter()
        model.fit(
            rows[:, :32], rows[:, 32], batch_size=128, callbacks=[keras.callbacks.CSVLogger("log.csv")], verbose=1
        )
        return round((time.perf_counter() - start) * 1e3 / steps, 3)

    fit(12)
    return fit, dict(keras=keras.__version__, step_ms=fit(200), traced_steps=12)


@special
def keras_on_torch(folder):
    """Keras model.fit of a small network, batch 128, torch backend: the host sets the pace and the GPU is mostly idle."""
    fit, facts = keras_fit("torch")
    with profile(activities=ACTIVITIES) as profiler:
        fit(12)
    export(profiler, folder / "before.pt.trace.json.gz")
    write_truth(folder, keras_on_torch.__doc__, **facts)


@special
def keras_on_jax(folder):
    """The same model.fit on the JAX backend, recorded by the profiler that JAX and TensorFlow share."""
    import jax

    fit, facts = keras_fit("jax")
    with jax.profiler.trace("keras_jax"):
        fit(12)
    for suffix in ("trace.json.gz", "xplane.pb"):
        shutil.copy(next(Path("keras_jax").rglob(f"*.{suffix}")), folder / f"before.{suffix}")
    write_truth(folder, keras_on_jax.__doc__, **facts)
