"""A ring's all-reduce sends 2 (n - 1) / n of its bytes: 1 on two ranks, 1.5 on four, and 1.75 on eight."""

import json

import numpy as np
import pytest
from analysis.job.built_ranks import MB, ddp, pipeline, tensor, write_ranks
from click.testing import CliRunner

import syncscope
from syncscope.cli import main
from syncscope.read.decoding.collectives import Operation
from syncscope.replay.network import Network, fit_network


def about(value):
    return pytest.approx(value, rel=0.03)


def steps(forecast):
    return [each.step_ms for each in forecast.sizes]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """24 ms of work, and 80 MB in 8 ms."""
    return write_ranks(tmp_path_factory.mktemp("ddp"), 2, ddp(compute=24, reduce=8))


def test_data_parallelism_with_either_batch(folder):
    answer = syncscope.analyze(folder, workers=1).on_ranks([1, 4, 8])
    assert (answer.grows, answer.gb_per_s, answer.latency_us) == ("ddp", about(10), None)
    assert steps(answer.per_rank_batch) == about([24, 24 + 12, 24 + 14])
    assert steps(answer.global_batch) == about([48, 12 + 12, 6 + 14])
    assert [each.throughput for each in answer.per_rank_batch.sizes] == about([32 / 48, 64 / 36, 128 / 38])
    assert all(each.step_range[0] < each.step_ms < each.step_range[1] for each in answer.global_batch.sizes)
    # From four ranks to eight, the step falls from 24 ms to 20, which is just under 1.2x.
    assert (answer.global_batch.pays_up_to, answer.per_rank_batch.pays_throughout) == (4, True)


def test_another_link_from_the_command(folder):
    arguments = ["what-if", str(folder / "rank0.pt.trace.json"), "--ranks", "4", "--link", "40", "--latency", "500"]
    answer = json.loads(CliRunner().invoke(main, [*arguments, "--format", "json"]).stdout)
    assert answer["per_rank_batch"]["sizes"][0]["step_ms"] == about(24 + 3 + 6 * 0.5)
    assert "The prediction assumes 40 GB/s and 500 µs a hop." in CliRunner().invoke(main, arguments).stdout


def test_a_fix_and_another_size_combine(tmp_path):
    answer = syncscope.analyze(write_ranks(tmp_path, 2, ddp(passes=4)), workers=1).on_ranks(4, fix=1)
    assert steps(answer.per_rank_batch) == about([12 + 12])


def test_a_larger_tensor_group_shares_the_work_and_sends_more(tmp_path):
    answer = syncscope.analyze(write_ranks(tmp_path, 2, tensor(compute=40, reduce=8)), workers=1).on_ranks(4)
    assert steps(answer.global_batch) == about([20 + 12])


def test_more_stages_have_a_longer_bubble(tmp_path):
    answer = syncscope.analyze(write_ranks(tmp_path, 2, pipeline([24, 24], micro_batches=4)), workers=1).on_ranks(4)
    assert (steps(answer.global_batch), steps(answer.per_rank_batch)) == (about([(4 + 3) * 12]), about([(8 + 3) * 12]))


def test_a_mixture_grows_by_whole_pipelines(tmp_path):
    report = syncscope.analyze(write_ranks(tmp_path, 4, pipeline([12, 12], replicas=2)), workers=1)
    assert steps(report.on_ranks(8).global_batch) == about([9 * 6 + 1.5])
    with pytest.raises(syncscope.SyncscopeError, match="a multiple of 2"):
        report.on_ranks(5)


def test_what_cannot_be_predicted_says_what_to_do(folder, traces, tmp_path):
    with pytest.raises(syncscope.SyncscopeError, match="record_shapes=True"):
        syncscope.analyze(write_ranks(tmp_path, 2, ddp(), describes=False), workers=1).on_ranks(4)
    with pytest.raises(syncscope.SyncscopeError, match="two ranks or more"):
        syncscope.analyze(traces / "loss_item/before.pt.trace.json.gz").on_ranks(4)
    with pytest.raises(syncscope.SyncscopeError, match="above 0"):
        syncscope.analyze(folder, workers=1).on_ranks(4, gb_per_s=float("nan"))


def test_sizes_that_differ_show_the_latency():
    columns = np.full(3, Operation.ALL_REDUCE), np.array([MB // 10, MB, 50 * MB]), np.full(3, 8)
    found = fit_network(*columns, Network(200, 3000).ns(*columns).astype(np.int64))
    assert (found.gb_per_s, found.latency_ns, found.latency_is_measured) == (about(200), about(3000), True)
