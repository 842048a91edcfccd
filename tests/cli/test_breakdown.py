"""Where the time goes, and that what-if takes every name that the report prints."""

import pytest
from programs import ROOT
from training import Training, training

import syncscope

LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"


def passes(program):
    program.layer("aten::conv2d", 1, "xmma_fprop_implicit_gemm", "Conv2d_0")
    program.layer("aten::linear", 2, "nvjet_tst_256x128", "Linear_0")
    program.layer("aten::linear", 2, "nvjet_tst_256x128", "Linear_1")
    for _ in range(15):
        program.small("aten::eq")
    program.layer("aten::div", 0.002, "elementwise_kernel")
    program.backward()
    program.small("aten::_foreach_norm")
    program.small("aten::clamp")


def load(program):
    with program.region(LOADER):
        program.host(1)
    with program.op("aten::to"):
        program.copy("HtoD (Pinned -> Device)", 1000, 0.1)


def plain(program):
    load(program)
    passes(program)
    program.update()


def under_lightning(program):
    load(program)
    with program.region("Optimizer.step#AdamW.step"):
        passes(program)
        program.small("aten::_fused_adamw_")


def analyzed(program, folder):
    return syncscope.analyze(program.write(folder / "built.json"))


@pytest.mark.parametrize("step", [plain, under_lightning])
def test_phases_need_no_labels(step, tmp_path):
    phases = analyzed(training(step), tmp_path).breakdown().set_index("name")
    assert dict(phases.launches[phases.launches > 0]) == {
        "data": 1,
        "forward": 3,
        "backward": 4,
        "optimizer": 3,
        "metrics": 16,
    }
    assert [round(phases.gpu_ms[name], 1) for name in ("data", "forward", "backward")] == [0.1, 5, 5]
    assert phases.host_ms["data"] == pytest.approx(1, rel=0.05)


def test_modules_have_their_backward_passes_and_kernels_their_classes(tmp_path):
    report = analyzed(training(plain), tmp_path)
    modules, classes = (report.breakdown(by).set_index("name") for by in ("module", "kernel-class"))
    assert (dict(modules.gpu_ms), dict(modules.launches)) == ({"Linear": 8, "Conv2d": 2}, {"Linear": 4, "Conv2d": 2})
    assert (classes.gpu_ms["products"], classes.module["products"], classes.gpu_ms["convolution"]) == (8, "Linear", 2)
    now = report.traces[0].step_ms
    # "gemm" is the class of nvjet's kernels, and is in the name of the convolution's.
    for name, saved in {"gemm": 5, "products": 4, "Linear": 4, "aten::conv2d": 0.5, "backward": 2.5}.items():
        assert now - report.what_if(kernels={name: 0.5}).predicted_step_ms == pytest.approx(saved, abs=0.02)
    with pytest.raises(syncscope.SyncscopeError, match="choose from phase"):
        report.breakdown("layer")


def test_every_printed_name_works_in_what_if():
    report = syncscope.analyze(ROOT / "traces/profiler_modes/everything_on.pt.trace.json.gz")
    trace = report.traces[0]
    assert all([trace.phases, trace.modules, trace.functions, trace.kernel_classes, trace.products, trace.memory])
    for part in [*trace.phases, *trace.modules, *trace.functions, *trace.regions, *trace.top_operators[:3]]:
        assert report.what_if(host={part.name: 2}).speedup <= 1
    for part in [*trace.kernel_classes, *trace.top_kernels[:3]]:
        assert report.what_if(kernels={part.name: 0.5}).speedup >= 1


def test_products_against_the_cards_peak(tmp_path):
    shapes = {"Input Dims": [[4096, 1024], [1024, 2048]], "Input type": ["c10::BFloat16"] * 2}
    [product] = analyzed(training(lambda p: p.small("aten::mm", 0.05, "nvjet", **shapes)), tmp_path).traces[0].products
    assert (product.shape, product.precision, product.peak_tflops) == ("4096 x 1024 x 2048", "bf16", 989)
    assert product.tflops == pytest.approx(2 * 4096 * 1024 * 2048 / 50e-6 / 1e12, rel=1e-3)


def test_memory_peaks_by_phase_and_module(tmp_path):
    program = Training()

    def allocated(megabytes):
        program.host(0.001)
        totals = {"Device Type": 1, "Device Id": 0, "Total Allocated": megabytes * 10**6, "Total Reserved": 10**9}
        instant = {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "pid": 1000, "tid": 100}
        program.events.append(instant | {"ts": program.now * 1000, "args": totals})

    for _ in program.steps(4):
        allocated(100)
        with program.frame("nn.Module: Block_0"):
            program.layer()
            allocated(700)
            program.layer()
            allocated(400)
            program.layer()
        program.backward()
        allocated(200)
        program.host(0.01)
        program.update()
    report = analyzed(program, tmp_path)
    trace = report.traces[0]
    peaks = {part.name: part.peak_memory_bytes / 1e6 for part in (*trace.phases, *trace.modules)}
    assert (peaks["forward"], peaks["backward"], peaks["optimizer"], peaks["Block"]) == (700, 400, 200, 700)
    assert (trace.memory.peak_bytes, "peak 700.0 MB" in report.render()) == (700e6, True)
