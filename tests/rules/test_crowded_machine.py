"""Recordings from a machine whose cores or GPU other programs use too."""

from dataclasses import replace

import pytest
from built import COMPUTE, Program, only
from msgspec.structs import replace as replace_fields
from programs import ROOT

from syncscope.analysis.study import study_file, study_trace
from syncscope.graph.long_run.stalls import Stall
from syncscope.rules.stalls.periodic_stall import PeriodicStall
from syncscope.trace import NS_PER_MS, Recording


def report_with(trace, **fields):
    return study_trace(replace(trace, recording=replace(trace.recording or Recording(), **fields))).report


def test_a_loader_that_one_worker_cannot_cure_is_still_the_limit(tmp_path):
    program = Program()
    for _ in program.steps():
        with program.region("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            program.host(56)
        for _ in range(20):
            program.host(1)
            program.kernel(0.15)
    report = report_with(program.study(tmp_path).trace, usable_cores=16, other_busy_cores=16.0)
    assert report.verdict.bound == "input"
    cause = only(report.findings, rule="slow-data-loader").cause
    assert cause.startswith("With the profiler on")
    assert cause.endswith("16 cores, of which other processes keep 16 busy.")


@pytest.mark.parametrize(("timed_ms", "bound"), [(4, "unknown"), (11, "sync")])
def test_syncs_are_not_blamed_for_a_gpu_that_was_shared_only_while_it_was_recorded(timed_ms, bound, tmp_path):
    program = Program()
    for _ in program.steps():
        for _ in range(10):
            program.host(0.2)
            program.not_before[0, COMPUTE] = program.now + 0.8
            program.kernel(0.1)
            program.item()
    report = report_with(program.study(tmp_path).trace, unprofiled_step_ns=(timed_ms * NS_PER_MS,) * 16)
    assert report.verdict.bound == bound


@pytest.mark.parametrize(("busy_cores", "leads"), [(2.0, True), (15.0, False)])
def test_stalls_with_no_rhythm_on_a_crowded_machine_do_not_lead(busy_cores, leads):
    study = study_file(ROOT / "benchmarks/programs/recordings/gpt.pt.trace.json.zst")
    trace = replace(study.trace, recording=replace(study.trace.recording, usable_cores=16, other_busy_cores=busy_cores))
    context = replace_fields(study.context, graph=replace_fields(study.graph, trace=trace))
    stall = Stall("other", (), None, count=8, period=None, lost_ns=8e8, usual_ns=1e8, share=0.25, window_steps=())
    vars(context)["whole_run"] = replace_fields(context.whole_run, stalls=(stall,))
    [found] = PeriodicStall().check(context)
    assert (bool(found.advice.caveat), "Record again" in found.advice.fix.sentence) == (leads, not leads)


@pytest.mark.parametrize(("detached", "reason"), [(False, "A profiler slows launches"), (True, "the machine's load")])
def test_a_slower_run_is_blamed_on_the_profiler_only_if_it_stayed_attached(detached, reason):
    trace = study_file(ROOT / "benchmarks/programs/recordings/gpt.pt.trace.json.zst").trace
    assert reason in only(report_with(trace, detached=detached).warnings, code="slower-after-profiler").message
