"""The budget, the verdicts and what is printed. All but the last tests build their timings."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from fixing.made_findings import analysis_of
from msgspec.structs import replace

from syncscope.cli import main
from syncscope.findings.bench import Agreement, Bench, Compared, Timed, TimedSteps
from syncscope.fixes import writers
from syncscope.fixes.change import Change, Option, Rung
from syncscope.fixes.writing import Writer
from syncscope.fixing import search
from syncscope.fixing.proposals import Proposals
from syncscope.fixing.verdicts import is_lost, judge
from syncscope.render.fixes import render_fixed
from syncscope.running import Command
from syncscope.source.edits import Edit
from syncscope.source.project import Project
from syncscope.timing import ScriptError, Settings

SCRIPT = "a = 0\nb = 0\nc = 0\n"


def timed(speedup, status="identical", seconds=0, **more):
    side = Timed(
        label="",
        step_ms=1 / speedup,
        process_step_ms=[],
        startup_s=0,
        first_startup_s=0,
        peak_gpu_bytes=None,
        peak_gpu_reserved_bytes=None,
    )
    bench = Bench(
        speedup=speedup,
        speedup_range=(speedup / 1.05, speedup * 1.05),
        within_noise=1 / 1.05 <= speedup <= 1.05,
        results=Agreement(status=status, message=f"They are {status}."),
        before=side,
        after=side,
        steps=None,
        rounds=3,
        elapsed_s=seconds,
        ended_by="narrow",
        gate=None,
        notes=[],
    )
    return replace(bench, **more)


def replacing(path, text, old, new):
    return Edit(path, text.index(old), text.index(old) + len(old), (new,))


@pytest.fixture
def fix(tmp_path, monkeypatch):
    """Takes what timing a set of letters gives. Each letter's change sets its variable to 1."""
    (script := tmp_path / "train.py").write_text(SCRIPT)
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(search, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def run(world, budget=600, unsafe=False, began=0, **kinds):
        def compare(before, after, settings, give_up):
            assert not before.sources
            run.tried.append("".join(each for each in "abc" if f"{each} = 1" in after.sources[script]))
            run.words = after.words
            bench = world(run.tried[-1])
            clock.now += bench.elapsed_s
            return bench

        run.tried = []
        monkeypatch.setattr(search, "compare", compare)
        changes = [
            Change(f"Set {each}", [replacing(script, SCRIPT, f"{each} = 0", f"{each} = 1")], **kinds.get(each, {}))
            for each in "abc"
        ]
        command = Command.parse(["train.py", "--token", "swordfish", "-j", "1"], directory=tmp_path)
        proposals = Proposals(Project(tmp_path), analysis_of([]).report.traces[0], command.words, changes, [])
        result = search.Search(command, proposals, Settings(budget=budget), began, print).run(unsafe=unsafe)
        assert script.read_text() == SCRIPT
        return result.fixed, "".join(each[1] for each in result.fixed.diff.splitlines() if each.endswith("= 1"))

    return run


def test_the_total_is_the_trial_of_the_very_patch_that_is_printed(fix):
    fixed, kept = fix(lambda letters: timed(2 if "b" in letters else 1))
    assert (kept, fix.tried[-1], fixed.ended_by) == ("b", "b", "done")
    assert [(each.outcome, [edit.places for edit in each.edits]) for each in fixed.attempts] == [
        ("kept", [["train.py:2"]]),
        ("no-gain", [["train.py:1"], ["train.py:3"]]),
    ]
    assert "1 edit, timed 2.00x (1.90 to 2.10)." in render_fixed(fixed)


def test_a_crash_is_reported_with_its_error(fix):
    def world(letters):
        if "a" in letters:
            raise ScriptError("after", "it failed", ["RuntimeError: out of memory"])
        return timed(2 ** len(letters))

    fixed, kept = fix(world)
    assert (kept, fixed.attempts[-1].outcome) == ("bc", "crashed")
    assert "RuntimeError: out of memory" in render_fixed(fixed)


@pytest.mark.parametrize(("seconds", "budget", "trials"), [(50, 600, 3), (100, 600, 2), (100, 150, 1), (100, 3000, 4)])
def test_a_smaller_patch_is_looked_for_once_and_then_only_early(fix, seconds, budget, trials):
    fixed, kept = fix(lambda letters: timed(2 ** len(letters), seconds=seconds), budget)
    assert (kept, len(fix.tried), fixed.ended_by) == ("abc", trials, "done")
    assert any("may add nothing" in note for note in fixed.notes) == (trials < 4)


def test_a_difference_is_named_although_no_time_is_left_to_blame_an_edit(fix, capsys):
    fix(lambda letters: timed(2, "different", seconds=30), began=-900)
    assert "the results differ (They are different)" in capsys.readouterr().out


def test_the_first_trial_is_begun_however_long_the_recording_took(fix):
    fixed, kept = fix(lambda letters: timed(2, "different", seconds=30), began=-900)
    assert (kept, fix.tried, fixed.ended_by) == ("", ["abc"], "budget")
    assert [(each.outcome, len(each.edits)) for each in fixed.attempts] == [("not-tried", 3)]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), ScriptError("before", "it failed", [])])
def test_an_early_end_gives_what_is_verified(fix, error):
    def world(letters):
        if letters == "ab":
            raise error
        return timed(2, "different" if "c" in letters else "identical")

    fixed, kept = fix(world)
    assert (kept, fixed.total.speedup, fixed.attempts[-1].outcome) == ("a", 2, "not-tried")
    assert (fixed.ended_by == "interrupt") == isinstance(error, KeyboardInterrupt)


def test_unsafe_edits_are_only_named_and_a_display_only_one_is_never_tried(fix):
    kinds = {"b": {"gives_up": "Rounding."}, "c": {"gives_up": "Old labels.", "display_only": True}}
    fixed, kept = fix(lambda letters: timed(2 ** len(letters)), **kinds)
    assert (kept, [each.title for each in fixed.withheld.edits]) == ("a", ["Set b"])
    assert all(words in render_fixed(fixed) for words in ("--unsafe-fixes would also try", "Old labels.", "+ c = 1"))
    fixed, kept = fix(lambda letters: timed(2 ** len(letters)), unsafe=True, **kinds)
    assert (kept, fixed.withheld, [each.edit.title for each in fixed.shown]) == ("ab", None, ["Set c"])


def test_a_changed_option_is_tried_and_printed_with_no_secret(fix):
    fixed, _ = fix(lambda letters: timed(2, seconds=600), a={"options": [Option(("-j", "1"), ("-j", "6"))]})
    assert fix.words == ("train.py", "--token", "swordfish", "-j", "6")
    assert fixed.command == "train.py --token *** -j 6"
    assert fixed.command in render_fixed(fixed)


@pytest.mark.parametrize(
    ("status", "envelope", "outcomes"),
    [
        ("identical", "reruns", ["kept", "kept"]),
        ("within-variation", "reruns", ["kept", "kept"]),
        ("rounding", "rounding", ["differs", "kept"]),
        ("within-variation", "seeds", ["differs", "kept"]),
        ("different", "seeds", ["differs", "differs"]),
        ("unknown", "reruns", ["unverified", "unverified"]),
    ],
)
def test_only_an_unsafe_edit_may_change_the_numbers(status, envelope, outcomes):
    bench = timed(2, results=Agreement(status=status, message="", envelope=envelope))
    assert [judge(bench, [Change("", [], gives_up)])[0] for gives_up in ("", "Rounding")] == outcomes


@pytest.mark.parametrize(("more", "outcome"), [([], "no-gain"), (["In the after version, act is captured."], "kept")])
def test_a_graph_that_is_never_captured_is_not_kept_for_the_gain_of_other_edits(more, outcome):
    bench = timed(2, notes=["In the after version, step runs eagerly: it can reach a sparse tensor.", *more])
    assert judge(bench, [Change("", [], "Memory", rung=Rung.WHOLE_STEP)])[0] == outcome
    assert is_lost(bench, seconds=50) == (outcome == "no-gain")


@pytest.mark.parametrize(("runs_vary", "outcome"), [(True, "kept"), (False, "differs")])
def test_a_safe_edit_may_round_differently_where_reruns_do(runs_vary, outcome):
    results = Agreement(status="rounding", message="", envelope="rounding", runs_vary=runs_vary)
    assert judge(timed(2, results=results), [Change("", [])])[0] == outcome


@pytest.mark.parametrize(
    ("gpu_bytes", "difference", "outcome"), [(512, 6e-6, "kept"), (512, 1e-3, "differs"), (None, 6e-6, "differs")]
)
def test_a_safe_edit_may_differ_only_by_a_gpus_own_noise(gpu_bytes, difference, outcome):
    bench = timed(2, "rounding")
    bench.results.compared.append(
        Compared(name="losses", status="rounding", steps=16, difference=difference, variation=0, rounding=0.01)
    )
    bench.before.peak_gpu_bytes = gpu_bytes
    assert judge(bench, [Change("", [])])[0] == outcome


@pytest.mark.parametrize(
    ("bench", "lost"),
    [
        (timed(2), False),
        (timed(1), False),
        (timed(1, seconds=60), True),
        (timed(1.3, seconds=60, speedup_range=(0.8, 2.1), within_noise=True), False),
        (timed(0.9, rounds=2), False),
        (timed(0.9), True),
        (timed(0.3, steps=TimedSteps(source="optimizer", first=13, count=3, period=1)), False),
        (timed(0.3, steps=TimedSteps(source="optimizer", first=13, count=30, period=1)), True),
        (timed(1, "different", speedup_range=None), True),
    ],
)
def test_only_a_trial_that_is_lost_ends_early(bench, lost):
    assert is_lost(bench, seconds=50) == lost


TRAINING = """\
import time
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(40):
    time.sleep(0.02)
    loss = model(torch.randn(8, 4)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    torch.save(model.state_dict(), "model.pt")
"""


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """A project, and the only edit that there is for it: a faster one that changes the loss."""
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(TRAINING)
    Path("model.pt").write_text("weeks of training")

    def plant(request):
        assert request.facts.optimizers[0].origin.arguments["lr"] == 0.1
        pairs = [("time.sleep(0.02)", "pass"), (".mean()", ".mean() * 1.01")]
        return Change("Planted", [replacing(request.script, TRAINING, *pair) for pair in pairs])

    monkeypatch.setattr(writers, "WRITERS", (Writer(plant, unasked=True),))


def test_a_program_that_fails_is_named_as_it_was_typed(planted):
    Path("train.py").write_text("1 /")
    result = CliRunner().invoke(main, ["fix", "train.py", "--epochs", "3"])
    assert result.exit_code == 2
    assert "train.py --epochs 3 failed with exit code 1" in result.stderr
    assert "SyntaxError" in result.stderr


def test_in_real_processes_a_faster_edit_that_changes_the_results_is_rejected(planted, tmp_path):
    result = CliRunner().invoke(main, ["fix", "--apply", "--format", "json", "-m", "train"])
    assert result.exit_code == 0, result.output
    fixed = json.loads(result.stdout)
    assert ([each["outcome"] for each in fixed["attempts"]], fixed["diff"]) == (["differs"], "")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {
        "train.py": TRAINING,
        "model.pt": "weeks of training",
    }
