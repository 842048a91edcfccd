"""With channels_last and a fused optimizer, checkpoints go back and forth between the original and the patch."""

import pytest
from fixes.written import observed, offered, run, sides, words_of, write

SCRIPT = """
import os
import sys

def build(model):
    return torch.optim.{optimizer}

model = nn.Conv2d(3, 4, 3).to(device)
updater = build(model)
if os.path.exists("../resumed.pt"):
    weights, state = torch.load("../resumed.pt")
    model.load_state_dict(weights)
    updater.load_state_dict(state)
for step in range(5):
    updater.zero_grad()
    model(torch.randn(2, 3, 5, 5).to(device)).square().mean().backward()
    updater.step()
if "--save" in sys.argv:
    torch.save([model.state_dict(), updater.state_dict()], "../saved.pt")
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_fused_already", [False, True])
@pytest.mark.parametrize("optimizer", ["SGD(model.parameters(), 0.1, momentum=0.9)", "Adam(model.parameters(), 0.1)"])
def test_either_version_resumes_the_others_checkpoint(tmp_path, optimizer, is_fused_already):
    torch = pytest.importorskip("torch")
    optimizer = optimizer.replace("0.1", "0.1, fused=True" if is_fused_already else "0.1")
    case = {"script": SCRIPT.format(optimizer=optimizer), "gpu": True}
    for folder in ("before", "after"):
        write(sides(case)[0], tmp_path / folder)
    project, changes, _ = offered(case, tmp_path / "after", observed(case, tmp_path / "after")[1])
    changes = [each for each in changes if each.title in ("Use the channels_last layout", "Fuse the optimizer")]
    assert len(changes) == 2 - is_fused_already
    assert not any("wrongly" in each.gives_up for each in changes)
    for path, text in project.edited(edit for each in changes for edit in each.edits).items():
        path.write_text(text)

    def trained(first, second):
        (tmp_path / "resumed.pt").unlink(missing_ok=True)
        run(tmp_path / first, (*words_of(case), "--save"))
        (tmp_path / "saved.pt").rename(tmp_path / "resumed.pt")
        return run(tmp_path / second, words_of(case))[1]["model"].state_dict()

    with torch.backends.cudnn.flags(allow_tf32=False):
        expected = trained("before", "before")
        for order in (("before", "after"), ("after", "before"), ("after", "after")):
            torch.testing.assert_close(trained(*order), expected, rtol=0, atol=1e-4)
