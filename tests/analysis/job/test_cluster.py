"""A real Dask scheduler and two worker processes, on loopback."""

import socket
import subprocess
import sys

import pytest
from built import write_job

import syncscope
from syncscope.analysis import analyze_paths
from syncscope.render.formats import render

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")


@pytest.fixture
def cluster(tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with distributed.LocalCluster(n_workers=0, **options) as scheduler, distributed.Client(scheduler) as client:
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            scheduler.scheduler_address,
            "--host",
            "127.0.0.1",
        ]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard"]
        workers = [subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            yield client, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def slow_rank(program, rank, index):
    program.host(15 * (rank == 5))
    for _ in range(200):
        program.kernel(0.05)
    return program.item


def test_the_report_equals_the_local_one_also_when_a_worker_is_killed(cluster, tmp_path, traces, monkeypatch):
    client, workers = cluster
    address = client.scheduler.address
    monkeypatch.chdir(traces)
    assert syncscope.analyze("ddp_straggler", scheduler=address).render("json") == syncscope.analyze(
        "ddp_straggler"
    ).render("json")

    folder = write_job(tmp_path / "job", 24, slow_rank)
    unfinished_at_kill = []

    def kill_one(done):
        if not unfinished_at_kill:
            workers[0].kill()
            unfinished_at_kill.append(sum(map(len, client.processing().values())))

    survived = analyze_paths([folder], kill_one, scheduler=address)
    assert unfinished_at_kill[0] > 0
    assert survived.report.job.straggler_ranks == [5]
    assert render(survived, "json") == render(analyze_paths([folder], workers=1), "json")


def test_paths_may_be_fsspec_urls(traces):
    fsspec = pytest.importorskip("fsspec")
    for path in (traces / "ddp_straggler").glob("*.gz"):
        fsspec.filesystem("memory").pipe(f"/job/{path.name}", path.read_bytes())
    assert syncscope.analyze("memory://job", workers=1).job.straggler_ranks == [2]


def test_a_scheduler_that_is_not_there_is_a_clear_error(traces, monkeypatch):
    monkeypatch.setattr("syncscope.analysis.job.workers._SCHEDULER_TIMEOUT_S", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(syncscope.SyncscopeError, match="cannot reach the Dask scheduler"):
            syncscope.analyze(traces / "ddp_straggler", scheduler=address)
