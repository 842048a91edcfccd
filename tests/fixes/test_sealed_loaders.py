"""Each way in which a late epoch could change the data, or start a second loop, rules lasting workers out."""

import pytest

from syncscope.findings.report import TraceReport, Verdict
from syncscope.fixes.program.sealed_loaders import is_sealed
from syncscope.fixes.writing import Request
from syncscope.source import scopes
from syncscope.source.project import Project

PROGRAM = """\
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from tqdm import tqdm
import helpers

resize = transforms.Resize(args.size)
steps = [resize, transforms.ToTensor()]
data = datasets.MNIST(args.root, transform=transforms.Compose(steps))
loader = DataLoader(data, 8)

def train(batches):
    bar = tqdm(batches)
    for x in bar:
        bar.set_postfix(seen=len(batches.dataset))

for epoch in range(9):
    train(loader)
"""


def sealed(folder, program, helpers=""):
    (folder / "train.py").write_text(program)
    (folder / "helpers.py").write_text(helpers)
    report = TraceReport(path="trace", verdict=Verdict(bound="sync", summary=""))
    request = Request(project=Project(folder), files={"train.py": folder / "train.py"}, report=report)
    return is_sealed(request, next(each for each in request.main.calls if scopes.name_of(each).endswith("DataLoader")))


def test_the_plain_program_is_sealed(tmp_path):
    assert sealed(tmp_path, PROGRAM)


@pytest.mark.parametrize(
    "line",
    [
        "resize.size = epoch",
        "steps.append(flip)",
        "data.targets = relabel()",
        "relabel(data)",
        "loader.dataset.targets[0] = 1",
        "relabel(loader.dataset)",
        "other.transform.transforms.pop()",
        "helpers.evaluate(loader)",
        "sample = next(iter(loader))",
        "for x in loader: pass",
        "train(batches=loader)",
        "loaders = [loader]",
        "relabel(DataLoader(data).dataset)",
    ],
)
def test_a_line_of_a_later_epoch_breaks_the_seal(tmp_path, line):
    assert not sealed(tmp_path, f"{PROGRAM}    if epoch == 8:\n        {line}\n")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("transforms.ToTensor()", "helpers.Cutout()"),
        ("transforms.ToTensor()", "transforms.Lambda(lambda x: x * strength)"),
        ("transforms.ToTensor()", "transforms.Lambda(helpers.add_noise)"),
        ("transforms.ToTensor()", "args.augment"),
        ("transforms.Compose(steps)", "args.augment"),
        ("transforms.Compose(steps)", "augment"),
        ("Compose(steps)", "Compose(args.steps)"),
        ("datasets.MNIST", "helpers.Digits"),
        ("loader = DataLoader", "for fold in range(5):\n    loader = DataLoader"),
        ("(data, 8)", "(data, 8, collate_fn=mix)"),
        ("(data, 8)", "(data, 8, True, None, None, 2, mix)"),
        ("bar.set_postfix(seen=len(batches.dataset))", "yield x"),
        ("def train", "@helpers.retried\ndef train"),
    ],
)
def test_so_does_code_that_cannot_be_followed(tmp_path, old, new):
    assert not sealed(tmp_path, PROGRAM.replace(old, new))


def test_and_a_file_that_imports_the_globals(tmp_path):
    assert not sealed(tmp_path, PROGRAM, helpers="import train\n")
