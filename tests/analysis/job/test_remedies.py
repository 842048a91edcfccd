"""Each strategy's advice runs on two ranks, and trains as the code before it does.

As a script, this is one of those ranks. With "cuda" they are NCCL ranks that share one GPU.
"""

import importlib.util
import json
import os
import subprocess
import sys
import traceback
from itertools import filterfalse
from pathlib import Path

import pytest
from examples import EXAMPLES, FOR_RANKS, RECIPES, Loop, assert_same, needs_gpu


def lacking(name):
    import torch

    if "import deepspeed" in EXAMPLES[name].setup and not importlib.util.find_spec("deepspeed"):
        return "deepspeed"
    return "a GPU" if needs_gpu(EXAMPLES[name]) and not torch.cuda.is_available() else None


def result_on_this_rank(example, is_fixed, device):
    loop = Loop(example, is_fixed, device)
    # A group that splits the layers has one batch. With others, equal batches would hide a reduction that is left out.
    if "parallelize_module" not in example.setup and "PipelineStage" not in example.setup:
        loop.inputs += loop.names["rank"]
    loop.turn(0)
    return loop.result()


def run_rank(store, device):
    import torch.distributed as dist

    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, Path(store).as_uri(), rank=int(os.environ["RANK"]), world_size=2)
    failures = {}
    for name in filterfalse(lacking, FOR_RANKS):
        results = [result_on_this_rank(EXAMPLES[name], is_fixed, device) for is_fixed in (False, True)]
        try:
            assert_same(RECIPES[name], *results)
        except AssertionError:
            failures[name] = traceback.format_exc()
    print("\n" + json.dumps(failures), flush=True)
    dist.barrier()


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    device = "cuda" if pytest.importorskip("torch").cuda.is_available() else "cpu"
    folder = tmp_path_factory.mktemp("ranks")
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    shared = {"PYTHONPATH": path, "WORLD_SIZE": "2", "LOCAL_RANK": "0", "OMP_NUM_THREADS": "1"}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    ranks = []
    try:
        for rank in range(2):
            with (folder / f"{rank}.out").open("w") as out, (folder / f"{rank}.err").open("w") as err:
                environment = os.environ | shared | {"RANK": str(rank), "NCCL_HOSTID": f"host{rank}"}
                command = [sys.executable, __file__, folder / "store", device]
                ranks.append(subprocess.Popen(command, env=environment, stdout=out, stderr=err))
        for rank, process in enumerate(ranks):
            assert process.wait(300) == 0, (folder / f"{rank}.err").read_text()[-3000:]
    finally:
        for process in ranks:
            process.kill()
    first, second = (json.loads((folder / f"{rank}.out").read_text().splitlines()[-1]) for rank in range(2))
    return first | second


@pytest.mark.skipif(sys.platform != "linux", reason="needs the loopback interface 'lo'")
@pytest.mark.parametrize("name", FOR_RANKS)
def test_the_fix_keeps_the_results_on_two_ranks(name, failures):
    if missing := lacking(name):
        pytest.skip(f"needs {missing}")
    assert name not in failures, failures[name]


if __name__ == "__main__":
    run_rank(*sys.argv[1:])
