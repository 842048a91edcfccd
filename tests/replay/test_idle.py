import pytest
from built import Program, item_loop


def idle_of(program, folder):
    step = program.study(folder).report.step_details[2]
    return {each.cause: round(each.ms) for each in step.idle if each.ms > 0.1}


def test_a_sync_is_charged_no_more_than_the_lead_that_it_cost(tmp_path):
    assert idle_of(item_loop(host_ms=8, gpu_ms=12), tmp_path) == {"sync": 8}
    assert idle_of(item_loop(host_ms=8, gpu_ms=3), tmp_path) == {"sync": 3, "host-work": 5}


@pytest.mark.parametrize(("gpu_ms", "idle"), [(4, {"input": 6}), (12, {})])
def test_only_loader_time_that_the_gpu_spends_idle_counts(gpu_ms, idle, tmp_path):
    program = Program()
    for _ in program.steps():
        with program.region("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            program.host(10)
        program.kernel(gpu_ms)
    assert idle_of(program, tmp_path) == idle
    report = program.study(tmp_path).report
    assert [each.rule for each in report.findings] == ["slow-data-loader"] * len(idle)
    assert report.verdict.bound == ("input" if idle else "gpu")


def test_the_critical_path_runs_through_the_host_the_kernel_and_the_sync(tmp_path):
    path = item_loop(host_ms=8, gpu_ms=12).study(tmp_path).critical_path(2)
    long = [(each.on_gpu, round((each.end - each.start) / 1e6)) for each in path if each.end - each.start > 1e5]
    assert long == [(False, 8), (True, 12)]
    assert "SYNC" in [each.link.name for each in path]
