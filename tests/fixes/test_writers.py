"""Each case gets exactly its edit, of its safety, and the edited program prints what the original does."""

import pytest
from fixes.written import cases, observed, offered, run, sides, words_of, write

from syncscope.fixes.change import with_options


@pytest.fixture
def torch(monkeypatch):
    """Puts back what a script sets for the whole process."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    if not torch.cuda.is_available():
        monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
        # The edits turn compiling off here, but asking for it takes seconds of imports.
        monkeypatch.setattr(torch, "compile", lambda *function, **_: function[0] if function else lambda each: each)
    yield torch
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.enable_cudnn_sdp(True)
    torch.backends.cudnn.benchmark = False


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", [*cases()])
def test_the_edit(case, tmp_path, torch):
    for library in case.get("needs", ()):
        pytest.importorskip(library)
    before, after = sides(case)
    write(before, original := tmp_path / "before")
    printed, facts = observed(case, original) if case.get("facts", True) else (None, None)
    project, changes, reasons = offered(case, original, facts)
    if "declined" in case:
        assert not changes
        assert case["declined"] in " ".join(reasons)
        return

    harms = " ".join(each.gives_up for each in changes)
    assert {each.safety.value for each in changes} == {case.get("safety", "safe")}, reasons or harms
    assert case.get("harm", "") in harms
    edited = project.edited(edit for each in changes for edit in each.edits)
    assert before | {path.name: text for path, text in edited.items()} == after
    words = with_options(words_of(case), [option for each in changes for option in each.options])
    assert " ".join(words[2:]) == case.get("new_arguments", case.get("arguments", ""))

    if case.get("runs", case.get("safety") != "display-only"):
        printed = printed or run(original, words_of(case))[0]
        write(after, tmp_path / "after")
        assert printed.strip()
        assert run(tmp_path / "after", words)[0] == printed
