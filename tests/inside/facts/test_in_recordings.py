"""From a real recording to the files that its facts name."""

import subprocess
import sys

import pytest

from syncscope.analysis import analyze_paths
from syncscope.errors import FileError
from syncscope.fixing.matching import Recorded

pytest.importorskip("torch")

FILES = {
    "project/train.py": """\
import json
options = json.load(open("base.json"))
json.dump({}, open("state.json", "w"))
json.load(open("state.json"))
from accelerate.accelerator import Accelerator
import torch
from shelf.utils import make_model
Accelerator(mixed_precision="no")
model = make_model()
optimizer = torch.optim.SGD(model.parameters(), **options)
for step in range(20):
    model(torch.ones(2)).sum().backward()
    optimizer.step()
""",
    "project/base.json": '{"lr": 0.25}',
    "project/state.json": "{}",
    "project/utils.py": "",
    "library/.git/HEAD": "",
    "library/shelf/utils.py": "import torch\ndef make_model():\n    return torch.nn.Linear(2, 1)\n",
    # As in the real libraries, this is what first imports torch.
    "library/accelerate/__init__.py": "",
    "library/accelerate/accelerator.py": "import torch\nclass Accelerator:\n    def __init__(self, **given): ...\n",
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("facts")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    words = [f"PYTHONPATH={folder / 'library'}", "train.py", "--hf-token", "swordfish"]
    run = [sys.executable, "-m", "syncscope", "run", "--steps", "1", "-o", folder / "out", *words]
    subprocess.run(run, cwd=folder / "project", check=True, capture_output=True)
    return folder / "project", Recorded.of(analyze_paths([folder / "out"]))


def test_it_has_the_settings_that_were_read_and_no_secret(recorded):
    facts = recorded[1].facts
    assert (facts.environment.main, facts.environment.configs) == ("train.py", ("base.json",))
    assert facts.environment.argv == ("train.py", "--hf-token", "***")
    assert [(each.kind, each.origin.arguments) for each in facts.frameworks] == [
        ("accelerator", {"mixed_precision": "no"})
    ]
    assert facts.optimizers[0].origin.arguments["lr"] == 0.25


def test_a_file_of_another_repository_is_not_taken_for_a_changed_one_of_ours(recorded):
    root, recording = recorded
    assert "shelf/utils.py" in recording.facts.checksums
    assert recording.locate(root, search=True) == {name: root / name for name in ("train.py", "base.json")}


@pytest.mark.parametrize("name", ["train.py", "base.json"])
def test_any_change_of_a_file_is_named(recorded, name):
    root, recording = recorded
    (root / name).write_text(FILES[f"project/{name}"] + "\n")
    try:
        with pytest.raises(FileError, match=f"{name}: it no longer matches the recording"):
            recording.locate(root, search=True)
    finally:
        (root / name).write_text(FILES[f"project/{name}"])
