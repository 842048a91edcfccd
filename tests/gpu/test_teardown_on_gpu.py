"""Each program runs in a process of its own, since a fault here is a crash or a hang."""

import pytest
from programs import only_trace, python, report_of, run_script, syncs_in, write_script

PROGRAM = """
    import gzip, json, os, sys, threading, torch, syncscope

    x, kind = torch.ones(1000, device="cuda"), sys.argv[1]
    work = lambda: x.add_(1)
    if kind == "graph":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        work = graph.replay
    if kind == "nccl":
        torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
        work = lambda: torch.distributed.all_reduce(x.add_(1))
    if kind == "threads":
        def upload():
            with torch.cuda.stream(torch.cuda.Stream()):
                while not done:
                    torch.ones(1000).pin_memory().cuda(non_blocking=True).neg_()
                    torch.cuda.current_stream().synchronize()
        done = False
        threading.Thread(target=upload).start()

    steps = 0
    for window in range(6):
        if window == 3:
            with torch.profiler.profile() as own:
                work()
                steps += 1
            assert any(event.device_type.name == "CUDA" for event in own.events())
        with syncscope.capture("out", skip=0, timed=0, steps=3, whole_run=False) as capture:
            while capture.path is None:
                work()
                steps += 1
                if kind == "graph" and window == 1 and steps % 4 == 1:  # One that is made while CUPTI is attached
                    graph = torch.cuda.CUDAGraph()
                    with torch.cuda.graph(graph):
                        x.add_(1)
                    work = graph.replay
                capture.step()
        events = json.load(gzip.open(capture.path))["traceEvents"]
        assert sum(event.get("cat") == "kernel" and "add" in event["name"].lower() for event in events) >= 3, window
        assert "TEARDOWN_CUPTI" not in os.environ
    done = True
    assert x[0].item() == steps + 1
"""


@pytest.mark.parametrize("kind", ["eager", "graph", "nccl", "threads"])
def test_windows_and_the_programs_own_profiler_follow_a_teardown(tmp_path, kind):
    result = python(write_script(tmp_path, PROGRAM), kind, cwd=tmp_path)
    assert result.returncode == 0, result.stderr[-2000:]


def test_steps_on_a_pool_of_threads_have_their_kernels_and_lines(tmp_path):
    source = """
        import torch
        from concurrent.futures import ThreadPoolExecutor

        model, workers = torch.nn.Linear(8, 8).cuda(), [ThreadPoolExecutor(1) for _ in range(3)]
        def answer():
            return model(torch.ones(8, device="cuda")).tolist()
        for step in range(30):
            workers[step % 3].submit(answer).result()
    """
    result = run_script(tmp_path, source, "--steps", "6")
    assert result.returncode == 0, result.stderr[-2000:]
    report = report_of(only_trace(tmp_path / "out"))
    assert (report.steps, report.host_syncs) == (6, 6)
    assert {each.location.line for each in syncs_in(report)} == {7}
