"""Saved files are read with no torch, and nothing in them is run."""

import json
import os
import pickle

import numpy as np
import pytest

from syncscope.timing.agreement import Record, Runs, Variation, judge, read_saved

torch = pytest.importorskip("torch")


def read(folder):
    return read_saved({path: path for path in folder.rglob("*") if path.is_file()}, folder, str)


def arrays(folder):
    (file,) = read(folder).values()
    return {key: (array.form, sorted(array.values)) for key, array in file.arrays.items()}


def test_a_checkpoint_of_every_kind_of_tensor(tmp_path):
    grid = torch.arange(6.0).view(2, 3)
    kinds = {"view": grid.t()[1:], "half": grid.bfloat16(), "kept": torch.nn.Parameter(grid), "step": torch.tensor(7)}
    torch.save({**kinds, "history": [np.float64(2)], "args": {"workers": 8}, "time": 3.2}, tmp_path / "a.pt")
    assert arrays(tmp_path) == {
        "view": ("float32 [2, 2]", [1, 2, 4, 5]),
        "half": ("bfloat16 [2, 3]", [0, 1, 2, 3, 4, 5]),
        "kept": ("float32 [2, 3]", [0, 1, 2, 3, 4, 5]),
        "step": ("a number", [7]),
        "history.0": ("a number", [2]),
    }


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["whole.pt", "traced.pt", "a.safetensors", "a.npy", "a.npz", "a.pkl", "a.json"])
def test_each_format_gives_its_values(tmp_path, name):
    model, path = torch.nn.Linear(2, 1, bias=False).requires_grad_(False), tmp_path / name
    weight = model.weight.copy_(torch.tensor([[3.0, 4]])).numpy()
    {
        "whole.pt": lambda: torch.save(model, path),
        "traced.pt": lambda: torch.jit.trace(model, torch.ones(2)).save(path),
        "a.safetensors": lambda: pytest.importorskip("safetensors.torch").save_model(model, path),
        "a.npy": lambda: np.save(path, weight),
        "a.npz": lambda: np.savez(path, weight=weight),
        "a.pkl": lambda: path.write_bytes(pickle.dumps({"weight": weight})),
        "a.json": lambda: path.write_text(json.dumps(weight.tolist())),
    }[name]()
    assert [value for _, values in arrays(tmp_path).values() for value in values] == [3, 4]


def test_a_pickle_runs_nothing(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps(MakesAFolder()))
    assert (arrays(tmp_path), os.listdir(tmp_path)) == ({}, ["a.pkl"])


def test_a_half_written_file_is_only_known_to_be_there(tmp_path):
    torch.save({"a": torch.ones(99)}, tmp_path / "a.pt")
    os.truncate(tmp_path / "a.pt", 300)
    assert [file.arrays for file in read(tmp_path).values()] == [None]


def saves(contents, name="out/epoch1-loss0.52.pt"):
    return lambda folder: (folder / name).parent.mkdir() or torch.save(contents, folder / name)


def logs(text):
    return lambda folder: (folder / "log.csv").write_text(f"step,seconds,loss\n{text}\n")


ONES = {"weight": torch.ones(2, 3, 4, 5)}


@pytest.mark.parametrize(
    ("before", "after", "difference"),
    [
        (saves(ONES), saves(ONES, "other/epoch1-loss0.53.pt"), None),
        (saves(ONES), saves({"weight": ONES["weight"].to(memory_format=torch.channels_last), "version": 2}), None),
        (saves(ONES), saves({}), ("float32 [2, 3, 4, 5]", "absent")),
        (saves(ONES), saves({**ONES, "mean": torch.ones(3)}), ("absent", "float32 [3]")),
        (saves(ONES), saves({"weight": ONES["weight"].half()}), ("float32 [2, 3, 4, 5]", "float16 [2, 3, 4, 5]")),
        (saves(ONES), saves({"weight": ONES["weight"] * 2}), ("1", "2")),
        (saves(ONES), lambda folder: None, ("saved", "not saved")),
        (logs("1,9.5,0.30"), logs("1,2.5,0.30"), None),
        (
            logs("1,9.5,0.30"),
            logs("1,9.5,0.40"),
            ('"loss 0.30 | seconds 9.5 | step 1"', '"loss 0.40 | seconds 9.5 | step 1"'),
        ),
    ],
)
def test_what_makes_saved_files_differ(tmp_path, before, after, difference):
    records = []
    for index, write in enumerate((before, after, before)):
        (folder := tmp_path / str(index)).mkdir()
        write(folder)
        records.append({0: Record(last_step=1, losses={1: [1.0]}, files={1: read(folder)})})
    first = judge(Runs(records[0], [records[1]], undisturbed=[records[2]])).first_difference
    assert (first and (first.before, first.after)) == difference


@pytest.mark.parametrize(("bias_flips", "status"), [(2, "rounding"), (100, "different")])
def test_a_saved_tensor_may_drift_as_the_rest_of_its_file_does(tmp_path, bias_flips, status):
    """Adam's first update is the sign of the gradient, and rounding flips a few signs. Other runs may flip none."""

    def run(name, weight_flips, bias_flips):
        (folder := tmp_path / name).mkdir()
        flipped = {"weight": weight_flips, "bias": bias_flips}
        tensors = {key: torch.where(torch.arange(200) < count, -1e-3, 1e-3) for key, count in flipped.items()}
        torch.save(tensors, folder / "a.pt")
        return {0: Record(last_step=1, losses={1: [1.0]}, files={1: read(folder)})}

    others = [run("b", 3, 0), run("c", 4, 0)]
    runs = Runs(run("a", 0, 0), [run("edited", 0, bias_flips)], disturbed=others, variation=Variation(1, 2**-7))
    assert judge(runs).status == status
