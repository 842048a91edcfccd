"""Waits that sync debug mode does not warn of, and waits that must stay, as the real profiler records them."""

import os

from built import only
from programs import python, report_of, write_script

LOOP = """
import torch
from torch.profiler import profile, schedule

x, kept = torch.randn(256, 256, device="cuda"), []
flag, one = torch.zeros(1).pin_memory(), torch.ones(1, device="cuda")
seen = flag.numpy()
with profile(schedule=schedule(wait=1, warmup=1, active=5, repeat=1)) as profiler:
    for step in range(7):
        torch.cuda._sleep(40_000_000)
        {body}
        y = x @ x
        profiler.step()
profiler.export_chrome_trace("trace.json")
"""


def report_on(folder, body, **environment):
    done = python(write_script(folder, LOOP.format(body=body)), cwd=folder, env={**os.environ, **environment})
    assert done.returncode == 0, done.stderr
    return report_of(folder / "trace.json")


def test_a_fresh_pinned_allocation(tmp_path):
    report = report_on(tmp_path, "kept.append(torch.empty(1 << 22, pin_memory=True))")
    assert "release-pinned-tensors" in {each.fix_kind for each in report.findings}


def test_empty_cache_under_expandable_segments(tmp_path):
    body = "x.repeat(1024, 1); torch.cuda.empty_cache()"
    report = report_on(tmp_path, body, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
    assert {each.rule for each in report.findings if each.category == "host-sync"} == {"allocator-release"}


def test_a_synchronize_that_guards_a_download(tmp_path):
    report = report_on(tmp_path, 'values = x.to("cpu", non_blocking=True); torch.cuda.synchronize(); values.sum()')
    assert only(report.findings, rule="explicit-synchronize").fix_owner == "needed"


def test_a_host_that_spins_on_pinned_memory(tmp_path):
    report = report_on(
        tmp_path, "seen[0] = 0; flag.copy_(one, non_blocking=True); all(iter(lambda: not seen[0], False))"
    )
    assert "unseen-waits" in {each.code for each in report.warnings}
