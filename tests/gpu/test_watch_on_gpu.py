import pytest
from programs import ROOT, only_trace, python, report_of, run_script, syncs_in, write_script

from syncscope.graph.long_run.whole_run import whole_run
from syncscope.read import read_trace


def facts_of(folder):
    return whole_run(read_trace(only_trace(folder)).recording)


def succeeded(result):
    assert result.returncode == 0, result.stderr
    assert "synchronizing" not in result.stderr
    return result


def test_rare_syncs_and_checkpoints_are_found(tmp_path):
    succeeded(python("-m", "syncscope", "run", "-o", tmp_path, ROOT / "tests/gpu/periodic.py"))
    run = facts_of(tmp_path)
    assert run.on_gpu
    assert {(sync.location.line, sync.period) for sync in run.syncs} == {(19, 20), (21, 100)}
    assert ("checkpoint", 21, 100) in [(stall.kind, stall.location.line, stall.period) for stall in run.stalls]


def test_blocked_time_agrees_with_a_stopwatch(tmp_path):
    source = """
        import time, torch, syncscope

        x, blocked = torch.ones(1, device="cuda"), [0, 0, 0]
        with syncscope.capture("out", skip=0, timed=0, steps=1) as recording:
            for step in range(402):
                torch.cuda._sleep(10_000_000)
                began = time.perf_counter_ns()
                x.item()
                read = time.perf_counter_ns()
                for _ in range(100):
                    x + 1
                torch.cuda._sleep(4_000_000)
                launched = time.perf_counter_ns()
                torch.cuda.synchronize()
                waited = time.perf_counter_ns()
                x.cpu()
                for site, ns in enumerate([read - began, waited - launched, time.perf_counter_ns() - waited]):
                    blocked[site] += ns * (step >= 2) / 400
                recording.step()
        print(*blocked)
    """
    timed = list(map(float, succeeded(python(write_script(tmp_path, source), cwd=tmp_path)).stdout.split()))
    run = facts_of(tmp_path / "out")
    syncs = sorted(run.syncs, key=lambda sync: sync.location.line)
    assert [sync.count_per_step for sync in syncs] == [1, 1, 1]
    assert [sync.blocked_ns_per_step for sync in syncs] == pytest.approx(timed, abs=0.15 * run.mean_step_ns)


def test_operators_called_through_torch_ops_have_their_lines(tmp_path):
    pytest.importorskip("torchvision")
    source = """
        import threading, torch, torchvision

        model = torch.nn.Linear(4, 4).cuda()
        boxes, scores = torch.rand(500, 4, device="cuda").cumsum(1), torch.rand(500, device="cuda")

        def on_a_thread():
            torch.ops.aten.nonzero(boxes)

        for _ in range(30):
            model(boxes)
            torchvision.ops.nms(boxes, scores, 0.5)
            torch.ops.aten.nonzero.default(scores)
            scores.sum().item()
            thread = threading.Thread(target=on_a_thread)
            thread.start()
            thread.join()
    """
    succeeded(run_script(tmp_path, source, "--steps", "5"))
    lines = {8, 12, 13, 14}
    assert {each.location and each.location.line for each in syncs_in(report_of(only_trace(tmp_path / "out")))} == lines
    assert {sync.location.line for sync in facts_of(tmp_path / "out").syncs if sync.in_window} == lines


@pytest.mark.parametrize("options", [["--step-on", "none"], []], ids=["whole program", "steps"])
def test_cuda_starts_only_when_the_program_starts_it(tmp_path, options):
    source = """
        import os, torch

        for _ in torch.utils.data.DataLoader(range(20)):
            pass
        for visible in ("", "0"):
            if os.fork() == 0:
                os.environ["CUDA_VISIBLE_DEVICES"] = visible
                print(torch.cuda.is_available() and torch.ones(1, device="cuda").item(), flush=True)
                os._exit(0)
            os.wait()
        weight = torch.ones(1, device="cuda", requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        for _ in range(14):
            weight.item()
            optimizer.step()
    """
    assert succeeded(run_script(tmp_path, source, *options)).stdout.startswith("False\n1.0\n")
    assert {each.location.source for each in syncs_in(report_of(only_trace(tmp_path / "out")))} == {"weight.item()"}


def test_a_scheduled_profiler_keeps_its_kernels(tmp_path):
    source = """
        import torch

        def count(profiler):
            events = profiler.events()
            print(sum("spin_kernel" in e.name for e in events), sum("cudaEvent" in e.name for e in events))

        model = torch.nn.Linear(4, 4).cuda()
        schedule = torch.profiler.schedule(wait=5, warmup=2, active=5, repeat=2)
        with torch.profiler.profile(schedule=schedule, on_trace_ready=count) as profiler:
            for _ in range(30):
                torch.cuda._sleep(1000)
                model(torch.ones(4, device="cuda")).sum().item()
                profiler.step()
    """
    assert succeeded(run_script(tmp_path, source)).stdout.startswith("5 0\n5 0\n")
    report = report_of(only_trace(tmp_path / "out"))
    assert [each.location.line for each in syncs_in(report)] == [13]


def test_gloos_own_threads_print_nothing_outside_the_window(tmp_path):
    source = """
        import sys, torch

        torch.distributed.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=0, world_size=1)
        model = torch.nn.Linear(4, 4).cuda()
        for step in range(30):
            if step == 14:
                print("after the window", file=sys.stderr, flush=True)
            torch.distributed.all_reduce(model(torch.ones(4, device="cuda")).detach())
    """
    result = run_script(tmp_path, source, "--steps", "5", arguments=[tmp_path / "store"])
    assert result.returncode == 0, result.stderr
    assert "synchronizing" not in result.stderr.partition("after the window")[2]
    assert not facts_of(tmp_path / "out").counts_syncs
