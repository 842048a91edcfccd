"""The loop. A CPU's recording has no sync, so the findings are built; all but the last test build the timings too."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from fixing.made_findings import analysis_of, finding
from msgspec.structs import replace

from syncscope.findings.bench import Agreement, Bench, Compared, Timed
from syncscope.render.fixes import render_fixed
from syncscope.timing.trial import OutOfTimeError, ScriptError
from syncscope.timing.versions import Settings, Version

pytest.importorskip("libcst")

from syncscope.fixing import edits, search
from syncscope.fixing.changes import KEPT, Edit, Replace
from syncscope.fixing.verdicts import is_out_of_reach, judge

SCRIPT = """\
import torch
for step in range(9):
    torch.cuda.empty_cache()  # a
    torch.cuda.empty_cache()  # b
    torch.cuda.empty_cache()  # c
    print(step)
"""


def timed(speedup, status="identical", ended_by="narrow", compared=()):
    side = Timed(
        label="",
        step_ms=1,
        process_step_ms=[],
        startup_s=0,
        first_startup_s=0,
        peak_gpu_bytes=None,
        peak_gpu_reserved_bytes=None,
    )
    return Bench(
        speedup=speedup,
        speedup_range=(speedup / 1.05, speedup * 1.05),
        within_noise=1 / 1.05 <= speedup <= 1.05,
        results=Agreement(status=status, message=f"They are {status}.", compared=list(compared)),
        before=side,
        after=side,
        steps=None,
        rounds=3,
        elapsed_s=0,
        ended_by=ended_by,
        gate=None,
        notes=[],
    )


@pytest.fixture
def fix(tmp_path, monkeypatch):
    """Takes what comparing two sets of removed lines gives, or a list of its rounds, and what a recording shows."""
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "train.py").write_text(SCRIPT)

    def removed(version):
        return "".join(mark for mark in "abc" if f"# {mark}" not in version.sources.get(script, SCRIPT))

    def run(compare, shown=lambda removed: "abc", gain=1.5, costly=""):
        def record(version, settings, deadline):
            text = version.sources.get(script, SCRIPT)
            marks = [mark for mark in shown(removed(version)) if mark not in removed(version)]
            findings = [finding("remove-empty-cache", "train.py", text, f"# {mark}")[0] for mark in marks]
            return analysis_of(findings, [gain] * 3)

        def compare_in_rounds(old, new, settings, give_up):
            given = compare(removed(old), removed(new))
            return next(filter(give_up, given), given[-1]) if isinstance(given, list) else given

        def remove(request):
            edit = edits.waits.remove_empty_cache(request)
            edit.may_cost = request.finding.location.source[-1] in costly
            return edit

        monkeypatch.setitem(edits._WRITERS, "remove-empty-cache", remove)
        monkeypatch.setattr(search, "record", record)
        monkeypatch.setattr(search, "compare", compare_in_rounds)
        fixed = search.Search(Version("train.py"), tmp_path, Settings(600), unsafe=False, tell=print).run()
        assert script.read_text() == SCRIPT
        return fixed, "".join(line[-1] for line in fixed.diff.splitlines() if line.startswith("- "))

    return run


def test_each_fix_uncovers_the_next_and_the_whole_is_timed(fix):
    fixed, kept = fix(lambda old, new: timed(2 ** (len(new) - len(old))), shown=lambda gone: "abc"[: len(gone) + 1])
    assert kept == "abc"
    assert "3 edits, timed 8.00x (7.62 to 8.40). They are identical." in render_fixed(fixed)


def test_edits_that_pay_only_together_are_kept_together(fix):
    fixed, kept = fix(lambda old, new: timed(2 if "ab" in new and "ab" not in old else 1))
    assert kept == "ab"
    assert [(each.outcome, len(each.edits)) for each in fixed.attempts] == [("kept", 2), ("no-gain", 1)]


def test_what_gained_nothing_is_not_timed_again_on_the_same_base(fix):
    trials = []

    def compare(old, new):
        trials.append((old, new))
        return timed(2 if "a" not in old else 1)

    assert fix(compare)[1] == "a"
    assert trials == [("", "a"), ("a", "ab"), ("a", "abc")]


@pytest.mark.parametrize(
    ("speedup", "seconds", "gives_up"), [(1.2, 200, False), (1.05, 200, True), (1.05, 2000, False), (1.2, 70, True)]
)
def test_a_trial_ends_once_its_time_could_not_show_its_gain(speedup, seconds, gives_up):
    # Three rounds took 60 s, and gave ±50%. Ten would give ±9%, and a hundred ±2.4%.
    bench = replace(timed(speedup), speedup_range=(speedup / 1.5, speedup * 1.5), elapsed_s=60)
    assert is_out_of_reach(bench, seconds) == gives_up


def noisy(speedup, rounds, elapsed_s):
    bench = replace(timed(speedup), speedup_range=(speedup / 2.2, speedup * 2.2), within_noise=True)
    return replace(bench, rounds=rounds, elapsed_s=elapsed_s)


@pytest.mark.parametrize(
    ("early", "kept"), [(noisy(1.13, 3, 100), "abc"), (noisy(1.13, 14, 470), ""), (noisy(1.03, 3, 100), "")]
)
def test_the_last_trial_takes_its_time_while_it_looks_like_a_gain(fix, early, kept):
    assert fix(lambda old, new: [early, timed(1.2)], gain=1.01)[1] == kept


def test_a_noisy_trial_does_not_hold_up_later_ones(fix):
    trials = []

    def compare(old, new):
        trials.append((old, new))
        return [noisy(1.13, 3, 100), timed(1.2)]

    assert fix(compare)[1] == "abc"
    assert trials == [("", "a"), ("", "ab"), ("", "abc")]


@pytest.mark.parametrize(("together", "gain"), [(1, 1.01), (0.7, 1.01), (1, 1.5)])
def test_an_edit_with_a_cost_does_not_hide_the_gain_of_the_others(fix, together, gain):
    fixed, kept = fix(lambda old, new: timed(together if "a" in new else 1.3), gain=gain, costly="a", shown=once)
    assert kept == "bc"
    assert (fixed.attempts[-1].outcome, len(fixed.attempts[-1].edits)) == ("kept", 2)


def once(removed):
    return "" if removed else "abc"


def test_what_was_timed_without_a_costly_edit_is_not_timed_so_again(fix):
    trials = []
    assert not fix(lambda old, new: trials.append(new) or timed(1), costly="c")[1]
    assert trials == ["a", "ab", "abc"]


def test_the_culprit_in_a_group_is_found(fix):
    def compare(old, new):
        if "a" in new:
            raise ScriptError("after", "it failed", ["RuntimeError: out of memory"])
        return timed(2, "different" if "c" in new else "identical")

    fixed, kept = fix(compare, gain=1.01)
    assert kept == "b"
    assert [each.outcome for each in fixed.attempts] == ["crashed", "kept", "differs"]
    assert "RuntimeError: out of memory" in render_fixed(fixed)


def test_a_slower_edit_does_not_ride_along(fix):
    assert fix(lambda old, new: timed(2 ** (len(new) - len(old)) * (0.4 if "a" in new else 1)))[1] == "bc"


def test_nor_does_one_that_looks_much_slower_in_noisy_timings(fix):
    def compare(old, new):
        noisy = replace(timed(0.7), speedup_range=(0.45, 1.1), within_noise=True)
        return noisy if new == "a" else timed(2 ** (len(new) - len(old)))

    assert fix(compare)[1] == "bc"


@pytest.mark.parametrize(
    ("error", "ending"), [(KeyboardInterrupt(), "interrupt"), (OutOfTimeError("", "", []), "budget")]
)
def test_an_early_end_gives_what_is_verified(fix, error, ending):
    def compare(old, new):
        if "b" in new:
            raise error
        return timed(2)

    fixed, kept = fix(compare)
    assert (kept, fixed.ended_by, fixed.total.speedup) == ("a", ending, 2)
    assert (fixed.attempts[-1].outcome, len(fixed.attempts[-1].edits)) == ("not-tried", 2)


def test_a_slow_recording_does_not_rule_out_the_first_trial(fix, monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(search, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def record_slowly(removed):
        clock.now += 150
        return "abc"

    def compare(old, new):
        clock.now += 240
        return replace(timed(2), elapsed_s=240)

    fixed, kept = fix(compare, shown=record_slowly)
    assert (kept, fixed.ended_by) == ("a", "budget")
    assert fixed.attempts[-1].reason == "Too little time was left. A trial takes 240 s or more."


def test_edits_that_differ_only_together_are_not_kept(fix):
    fixed, kept = fix(lambda old, new: timed(2, "different" if len(new) - len(old) == 3 else "identical"))
    assert not kept
    assert "No edit was kept" in render_fixed(fixed)


def test_an_edit_may_change_only_what_it_announces():
    def drifted(losses):
        figures = {"losses": losses, "sizes of the updates": 0.05, "initial parameters": 0}
        common = {"status": "different", "steps": 8, "variation": 0, "rounding": 0}
        return timed(2, "different", compared=[Compared(name=n, difference=d, **common) for n, d in figures.items()])

    exact, rounds, redraws = Edit("", []), Edit("", [], "Rounding"), Edit("", [], "Random numbers", redraws=True)
    assert [judge(timed(2, "rounding"), [each])[0] for each in (exact, rounds)] == ["differs", "kept"]
    assert [judge(drifted(0.05), [each])[0] for each in (rounds, redraws)] == ["differs", "kept"]
    assert judge(drifted(0.5), [redraws])[0] == "differs"
    halved = drifted(0.05)
    halved.results.compared.append(replace(halved.results.compared[0], name="batch sizes"))
    assert judge(halved, [redraws])[0] == "differs"
    assert judge(timed(2, "unknown"), [redraws])[0] == "unverified"


@pytest.mark.parametrize(
    ("gpu_bytes", "difference", "outcome"), [(512, 6e-6, "kept"), (512, 1e-3, "differs"), (None, 6e-6, "differs")]
)
def test_a_safe_edit_may_differ_only_by_a_gpus_own_noise(gpu_bytes, difference, outcome):
    losses = Compared(name="losses", status="rounding", steps=16, difference=difference, variation=0, rounding=0.01)
    bench = timed(2, "rounding", compared=[losses])
    bench.before.peak_gpu_bytes = gpu_bytes
    assert judge(bench, [Edit("", [])])[0] == outcome


TRAINING = """\
import time
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(40):
    time.sleep(0.02)  # slow
    loss = model(torch.randn(8, 4)).square().mean()  # planted
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    torch.save(model.state_dict(), "model.pt")
"""


def test_a_script_that_fails_is_named_as_it_was_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text("1 / 0")
    with pytest.raises(ScriptError, match=r"^train.py --epochs 3 \(recorded\) failed with exit code 1"):
        search.Search(Version("train.py", ["--epochs", "3"]), tmp_path, Settings(600), unsafe=False, tell=print).run()


def test_in_real_processes_a_faster_edit_that_changes_the_results_is_rejected(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(TRAINING)
    Path("model.pt").write_text("weeks of training")
    record = search.record

    def record_and_plant(version, *arguments):
        assert record(version, *arguments).report.traces[0].steps
        return analysis_of(finding("planted", "train.py", TRAINING, "# planted"))

    def plant(request):
        sleep, loss = (request.project.script.statement_at(line).value for line in (7, 8))
        return Edit("Planted", [Replace(sleep, "None"), Replace(loss, f"{KEPT} * 1.01", loss)])

    monkeypatch.setattr(search, "record", record_and_plant)
    monkeypatch.setitem(edits._WRITERS, "planted", plant)
    fixed = search.Search(Version("train.py"), tmp_path, Settings(600), unsafe=False, tell=print).run()
    assert [(each.outcome, each.speedup > 1) for each in fixed.attempts] == [("differs", True)]
    assert not fixed.diff
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {
        "train.py": TRAINING,
        "model.pt": "weeks of training",
    }
