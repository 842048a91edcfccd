import json

import pytest
from built import COMPUTE, Program, item_loop, only

from syncscope.analysis.study import study_file
from syncscope.graph.waiting.syncs import SyncKind


def counted(study):
    syncs = study.graph.syncs
    return [SyncKind(kind) for kind in syncs.kind[syncs.counted]]


def poll(program):
    event = program.record_event()
    while program.now < event["at"]:
        program.call("cudaEventQuery")
        program.host(0.5)
    program.call("cudaEventQuery")


BLOCKING = {
    "stream": (lambda p: p.stream_sync(), SyncKind.STREAM),
    "device": (lambda p: p.device_sync(), SyncKind.DEVICE),
    "event": (lambda p: p.event_sync(p.record_event()), SyncKind.EVENT),
    "copy and its sync": (lambda p: p.item(), SyncKind.COPY),
    "cudaMemcpy": (lambda p: p.copy("HtoD (Pinned -> Device)", api="cudaMemcpy", blocks=True), SyncKind.COPY),
    "pageable download": (lambda p: p.copy("DtoH (Device -> Pageable)", blocks=True), SyncKind.PAGEABLE),
    "pageable upload": (lambda p: p.copy("HtoD (Pageable -> Device)", 1 << 26, 5, blocks=True), SyncKind.PAGEABLE),
    "frees in a row": (lambda p: (p.device_sync("cudaFree"), p.device_sync("cudaFree")), SyncKind.FREE),
    "polling": (poll, SyncKind.POLL),
    "hip stream": (lambda p: p.stream_sync(api="hipStreamSynchronize"), SyncKind.STREAM),
    "hip device": (lambda p: p.device_sync("hipDeviceSynchronize"), SyncKind.DEVICE),
    "hip copy": (lambda p: p.copy("DtoH (Device -> Host)", api="hipMemcpyWithStream", blocks=True), SyncKind.COPY),
    "hip free": (lambda p: p.device_sync("hipFree"), SyncKind.FREE),
}


def cpu_item(program):
    with program.op("aten::item"), program.op("aten::_local_scalar_dense"):
        program.host(0.01)


def wait_between_streams(program):
    program.wait_event(program.record_event(), stream=9)
    program.kernel(1, stream=9)


INNOCENT = {
    "item of a CPU tensor": cpu_item,
    "wait between streams": wait_between_streams,
    "one query": lambda p: p.call("cudaEventQuery"),
    "queries that find nothing done": lambda p: [p.call("cudaEventQuery") for _ in range(6)],
    "pinned upload": lambda p: p.copy("HtoD (Pinned -> Device)", 1 << 26, 1),
    "small pageable upload": lambda p: p.copy("HtoD (Pageable -> Device)", 1024),
    "copy on the device": lambda p: p.copy("DtoD (Device -> Device)", api="cudaMemcpy"),
    "free that returns with work pending": lambda p: p.call("cudaFree"),
    "stream-ordered free": lambda p: p.call("cudaFreeAsync"),
}


def behind_a_kernel(action, folder):
    program = Program()
    for _ in program.steps(3):
        program.kernel(10)
        action(program)
        program.kernel(1)
    return program.study(folder)


@pytest.mark.parametrize("case", BLOCKING)
def test_blocking_calls_count_once_and_wait_for_the_kernel(case, tmp_path):
    action, kind = BLOCKING[case]
    study = behind_a_kernel(action, tmp_path)
    assert counted(study) == [kind] * 3
    finding = only(study.report.findings, category="host-sync")
    assert finding.waited_for[0].name == "kernel"
    assert finding.blocked_ms > 29


@pytest.mark.parametrize("case", INNOCENT)
def test_what_does_not_block_is_no_sync(case, tmp_path):
    assert counted(behind_a_kernel(INNOCENT[case], tmp_path)) == []


def test_a_users_last_sync_counts_though_the_profilers_does_not(tmp_path):
    program = item_loop(steps=2)
    program.device_sync()
    assert counted(program.study(tmp_path)) == [SyncKind.COPY, SyncKind.COPY, SyncKind.DEVICE]


@pytest.mark.parametrize("closed", [False, True])
def test_a_device_sync_that_ends_every_step_is_the_programs(closed, tmp_path):
    program = Program()
    for step in program.steps(3):
        program.kernel(1)
        program.device_sync()
        if closed and step == 2:
            program.device_sync()
    path = tmp_path / "built.json"
    path.write_text(json.dumps(program.events))
    assert counted(study_file(path)) == [SyncKind.DEVICE] * 3


def test_launch_blocking_is_one_finding_with_no_place(tmp_path):
    program = Program()
    for _ in program.steps():
        program.host(4)
        program.kernel(3, blocks=True)
        program.kernel(3, op="aten::add", blocks=True)
    finding = only(program.study(tmp_path).report.findings, category="host-sync")
    assert (finding.rule, finding.count, finding.location) == ("launch-blocking", 10, None)
    assert finding.predicted_speedup == pytest.approx(10 / 6, rel=0.03)


@pytest.mark.parametrize("sync_records", [False, True])
def test_a_sync_waits_for_its_own_stream(sync_records, tmp_path):
    program = Program(sync_records=sync_records)
    for _ in program.steps(2):
        program.kernel(3, "short", stream=9)
        program.kernel(10, "long", stream=COMPUTE)
        program.stream_sync(9)
    study = program.study(tmp_path)
    syncs, work = study.graph.syncs, study.graph.work
    assert [study.trace.name_of(work.event[row]) for row in syncs.awaited[syncs.counted]] == ["short", "short"]
    assert syncs.exact[syncs.counted].tolist() == [sync_records] * 2


@pytest.mark.parametrize("recording", ["busy", "idle", "busy.stack"])
def test_the_zoo_agrees_with_the_stopwatch(recording, traces):
    cases = json.loads((traces / "op_zoo/truth.json").read_text())["cases"]
    findings = study_file(traces / f"op_zoo/{recording}.pt.trace.json.gz").report.findings
    reported = {scope for each in findings if each.category == "host-sync" for scope in each.scopes}
    assert reported == {f"case:{name}" for name, facts in cases.items() if facts["blocks"]}
