"""What the report says that a CUDA graph can hold, and what it gains. Each operator takes the host 0.05 ms."""

import itertools

import pytest
from built import only
from click.testing import CliRunner
from training import plain_step, training

import syncscope
from syncscope.cli import main
from syncscope.render.sections.cuda_graph import cuda_graph


def report_on(step, folder, **options):
    return training(step, **options).study(folder).report


def branch(program):
    with program.op("aten::is_nonzero"):
        program.item()


def deciding(program, updates=True, **options):
    """It tests the loss before the backward pass."""
    program.forward(**options)
    branch(program)
    program.backward()
    if updates:
        program.update()


def logging(program):
    program.upload(4096, 0.002)
    program.forward()
    program.item()
    program.backward()
    program.update()


def accumulating(program):
    for _ in range(2):
        program.forward()
        program.backward()
    program.update()


def decoding(program):
    program.small("aten::embedding")
    for op in ["aten::linear", "aten::cat"] * 10 + ["aten::linear", "aten::multinomial"]:
        program.small(op)


def generating(program):
    with program.frame("transformers/generation/utils.py(2700): _sample"):
        decoding(program)


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (plain_step, "whole-step-graph"),
        (accumulating, "whole-step-graph"),
        (deciding, "cuda-graph"),
        (lambda program: [deciding(program), deciding(program, updates=False)], "cuda-graph-with-accumulation"),
        (decoding, "own-static-cache"),
        (generating, "static-cache"),
    ],
)
def test_the_advice_on_graphs_fits_the_program(step, kind, tmp_path):
    report = report_on(step, tmp_path)
    finding = only(report.findings, rule="tiny-kernels")
    assert (finding.fix_kind, report.cuda_graph.finding) == (kind, finding.id)


@pytest.mark.parametrize(
    ("frame", "step", "code"),
    [
        ("transformers/trainer.py(9): train", plain_step, 'torch_compile_mode="reduce-overhead"`'),
        ("transformers/trainer.py(9): train", accumulating, "`torch_compile=True`"),
        ("lightning/pytorch/loops/fit_loop.py(9): run", plain_step, '`model.compile(mode="reduce-overhead")`'),
        ("pytorch_lightning/loops/fit_loop.py(9): run", accumulating, "`model.compile()`"),
    ],
)
def test_under_a_trainer_a_graph_is_advised_only_without_accumulation(frame, step, code, tmp_path):
    def under_trainer(program):
        with program.frame(frame):
            step(program)

    finding = only(report_on(under_trainer, tmp_path).findings, rule="tiny-kernels")
    assert code in finding.fix
    assert (finding.predicted_speedup is None) == (step is accumulating)


def test_equal_steps_with_no_sync_fit_whole(tmp_path):
    graph = report_on(plain_step, tmp_path).cuda_graph
    assert (graph.scope, graph.blockers, graph.advised, graph.method) == ("step", [], True, "whole-step")
    # Of 41 operators, the optimizer's stays, and the replay costs about as much as two more.
    assert 41 / 5 < graph.predicted_speedup < 41 / 2


def test_data_parallel_on_one_gpu_is_no_obstacle(tmp_path):
    def step(program):
        with program.region("DataParallel.forward"):
            program.forward()
        program.backward()
        program.update()

    assert report_on(step, tmp_path).cuda_graph.scope == "step"


def test_a_backward_pass_through_the_last_steps_call_does_not_make_the_steps_differ(tmp_path):
    def gan(program):
        program.backward()
        program.update()
        program.forward()
        generators, program.tape = program.tape, []
        plain_step(program)
        program.tape = generators

    graph = report_on(gan, tmp_path, steps=3).cuda_graph
    assert (graph.scope, graph.obstacle) == ("step", None)


def test_each_sync_has_a_way_out_and_is_not_harmless(tmp_path):
    report = report_on(logging, tmp_path)
    rules = {each.id: each.rule for each in report.findings if each.category == "host-sync" and not each.harmless}
    ways = [(rules[each.finding], each.move) for each in report.cuda_graph.ways_out]
    assert ways == [("blocking-upload", "before"), ("scalar-read", "after")]
    assert (report.cuda_graph.scope, set(report.cuda_graph.blockers)) == ("step", set(rules))
    assert report.cuda_graph.predicted_speedup == pytest.approx(report.plan[-1].cumulative_speedup)
    assert "syncscope fix --unsafe-fixes" in only(report.findings, rule="tiny-kernels").fix


def test_a_branch_on_the_loss_leaves_only_the_model(tmp_path):
    report = report_on(deciding, tmp_path)
    graph = report.cuda_graph
    assert (graph.scope, graph.obstacle, graph.method) == ("model", "host-decides", "compile")
    assert [(each.move, each.in_model) for each in graph.ways_out] == [("stays", False)]
    assert not only(report.findings, rule="tiny-kernels").fix.startswith("First remove")


def test_a_branch_after_the_backward_pass_stays_outside(tmp_path):
    graph = report_on(lambda p: (p.forward(), p.backward(), branch(p), p.update()), tmp_path).cuda_graph
    assert (graph.scope, [each.move for each in graph.ways_out]) == ("step", ["after"])


def test_a_sync_inside_the_model_is_fixed_before_the_graph(tmp_path):
    report = report_on(lambda p: (p.forward(), p.item(), plain_step(p), p.item("aten::float")), tmp_path)
    graph, sync = only(report.findings, rule="tiny-kernels"), only(report.findings, op="aten::item")
    planned = [key for stage in report.plan for key in stage.findings]
    assert planned.index(sync.id) < planned.index(graph.id)
    assert graph.fix.startswith("First remove the sync that")


@pytest.mark.parametrize(("reads", "scope"), [(1, "model"), (6, "none")])
def test_a_librarys_reads_cut_the_models_graph_while_they_are_few(reads, scope, tmp_path):
    def step(program):
        for _ in range(reads):
            program.forward(40)
            with program.frame("nn.Module: Block_0"), program.frame("site-packages/other/masks.py(9): check"):
                branch(program)
        plain_step(program)

    graph = report_on(step, tmp_path).cuda_graph
    assert (graph.scope, graph.obstacle, graph.advised) == (scope, "fixed-sync", scope == "model")


def selecting(program, _):
    program.forward()
    with program.op("aten::nonzero"):
        program.copy("DtoH (Device -> Pinned)")
        program.stream_sync()
    plain_step(program)


def growing_batch(program, index):
    program.upload(4096 * (index + 1), 0.002)
    plain_step(program)


def stalling(program, _):
    with program.op("aten::_cudnn_attention_forward"):
        program.host(6)
        program.kernel(0.002, op=None)
    plain_step(program, layers=200)


def sharded(program, _):
    with program.region("FSDP::pre_forward"):
        plain_step(program)


@pytest.mark.parametrize(
    ("step", "obstacle"),
    [
        (selecting, "data-dependent-shapes"),
        (growing_batch, "varying-shapes"),
        (stalling, "varying-shapes"),
        (lambda program, index: plain_step(program, name=f"tile_{index}"), "varying-shapes"),
        (lambda program, index: plain_step(program, gpu_ms=0.002 * (index + 1)), "varying-shapes"),
        (lambda program, index: plain_step(program, layers=40 + 2 * index), "varying-kernels"),
        (sharded, "ranks"),
    ],
)
def test_no_graph_is_advised_where_none_fits(step, obstacle, tmp_path):
    steps = itertools.count()
    job = {"distributedInfo": {"backend": "nccl", "rank": 0, "world_size": 1}} if step is sharded else {}
    report = report_on(lambda program: step(program, next(steps)), tmp_path, steps=6, **job)
    graph, finding = report.cuda_graph, only(report.findings, rule="tiny-kernels")
    assert (graph.scope, graph.obstacle, graph.advised, graph.predicted_speedup) == ("none", obstacle, False, None)
    assert (finding.fix_kind, finding.predicted_speedup) == ("fewer-launches", None)
    assert "graph" not in report.verdict.summary


def test_a_few_kernels_that_another_process_stretched_rule_nothing_out(tmp_path):
    stretched = iter([0.002, 0.03, 0.002, 0.04])
    report = report_on(lambda p: (p.forward(3, gpu_ms=next(stretched)), plain_step(p)), tmp_path)
    assert report.cuda_graph.scope == "step"


def test_the_short_last_batch_of_an_epoch_rules_nothing_out(tmp_path):
    sizes = iter([4096, 4096, 4096, 1024, 4096, 4096])
    report = report_on(lambda p: (p.upload(next(sizes), 0.002), plain_step(p)), tmp_path, steps=6)
    assert report.cuda_graph.scope == "step"


def test_no_graph_is_advised_where_the_gpu_is_the_limit(tmp_path):
    report = report_on(lambda p: (plain_step(p, gpu_ms=2), p.item()), tmp_path)
    graph = report.cuda_graph
    assert (graph.scope, graph.advised, graph.predicted_speedup) == ("step", False, pytest.approx(1, abs=0.02))
    assert graph.reason.endswith("the GPU is the bottleneck.")
    assert only(report.findings, rule="scalar-read").harmless
    assert cuda_graph(report) is None


def test_one_step_cannot_tell(tmp_path):
    assert report_on(plain_step, tmp_path, steps=1).cuda_graph is None


def test_each_method_gains_only_what_it_captures(tmp_path):
    def step(program):
        program.forward(20)
        program.forward(20, op="aten::lstm")
        program.forward(20, op="aten::clamp")
        program.backward()

    # Of 120 equal operators, the compiler takes 40, and a graph of the model's calls 80. The loss has the rest.
    gains = report_on(step, tmp_path).cuda_graph.method_speedups
    assert 1 < gains["compile"] < 120 / 80
    assert 1.8 < gains["model-calls"] < 120 / 40
    assert gains["whole-step"] > 10


def test_no_gain_is_promised_for_a_method_that_accumulation_breaks(tmp_path):
    assert list(report_on(accumulating, tmp_path).cuda_graph.method_speedups) == ["whole-step"]


def test_compiling_promises_nothing_for_an_lstm(tmp_path):
    report = report_on(lambda program: deciding(program, op="aten::lstm"), tmp_path)
    assert only(report.findings, rule="tiny-kernels").predicted_speedup < 1.04
    assert (report.cuda_graph.scope, report.cuda_graph.advised) == ("model", False)


def test_graph_breaks_are_counted(tmp_path):
    def step(program):
        for part in range(3):
            with program.op(f"Torch-Compiled Region: {part}/0"):
                program.forward(10)

    assert "compiled, in 3 parts" in only(report_on(step, tmp_path).findings, rule="tiny-kernels").cause


def test_the_timed_graph_of_a_real_program_is_predicted(traces):
    graph = syncscope.analyze(traces / "launch_bound/before.pt.trace.json.gz").traces[0].cuda_graph
    assert graph.predicted_speedup == pytest.approx(2.584 / 0.574, rel=0.15)


@pytest.mark.parametrize("format_", ["text", "markdown"])
def test_each_format_shows_the_ways_out(format_, tmp_path):
    path = training(logging).write(tmp_path / "built.pt.trace.json")
    shown = CliRunner().invoke(main, ["analyze", str(path), "--format", format_], env={"COLUMNS": "200"}).output
    assert "One CUDA graph can capture the whole step." in shown
    assert "Read the value after the graph has run." in shown


def test_the_explain_page_has_the_three_ways_out():
    page = CliRunner().invoke(main, ["explain", "cuda-graph"]).output
    assert all(way in page for way in ("Move it before", "Move it after", "Replace it"))
