import re
import runpy

import pytest
from programs import ROOT, python

from syncscope.catalogue import Setting, load_catalogue
from syncscope.errors import FileError
from syncscope.findings.report import Frame

PAGE = (ROOT / "docs/reference/catalogue.md").read_text(encoding="utf-8")
OURS = re.search(r"(?s)```toml\n(library = .*?)```", PAGE)[1]
PLACE = '{ function = "ourlib/losses.py:focal_loss", op = "aten::is_nonzero" }'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "ours.toml").write_text(text, encoding=encoding)
        return load_catalogue([tmp_path / "ours.toml"])

    return load


def match(catalogue, file="ourlib/losses.py", function="focal_loss"):
    return catalogue.match([Frame(file=file, function=function, line=3)], ["aten::is_nonzero"], "download")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_manuals_file_works(load, encoding):
    entry = match(load(OURS, encoding))
    assert (entry.key, entry.remedy, entry.owner) == ("ourlib/range-check", "ourlib/range-check", "setting")
    assert (entry.versions, entry.checked) == ("3.2", "source")
    assert entry.setting == Setting(targets=("ourlib.focal_loss",), keyword="check", value="False")


def test_a_users_entry_wins_over_a_more_specific_one(load):
    catalogue = load(OURS.replace(PLACE, '{ function = "torch/amp/*" }'))
    assert match(catalogue, "torch/amp/grad_scaler.py", "_maybe_opt_step").key == "ourlib/range-check"


def test_a_users_entry_replaces_the_one_with_its_key(load):
    catalogue = load(OURS.replace('"ourlib"', '"torch"').replace("range-check", "grad-scaler"))
    assert match(catalogue, "torch/amp/grad_scaler.py", "_maybe_opt_step") is None
    assert [entry.title for entry in catalogue.entries if entry.key == "torch/grad-scaler"] == [match(catalogue).title]


def test_different_remedies_that_fit_equally_give_none(load):
    second = OURS[OURS.index("[entry.") :].replace("range-check", "other")
    assert match(load(OURS + second)) is None
    assert match(load(f'{OURS}{second}remedy = "ourlib/range-check"')).remedy == "ourlib/range-check"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"ourlib"', "ourlib", "not valid TOML"),
        ('library = "ourlib"', "", "missing required field `library`"),
        ("[entry.range-check]", "[[entry]]", "got `array` - at `entry`"),
        ("gives_up", "givesup", r"in \[entry.range-check\]: .*unknown field `givesup`"),
        ('owner = "setting"', 'owner = "me"', "'me' - at `owner`"),
        ('"Pass check=False to focal_loss."', '""', "at `fix`"),
        ("keyword =", "argument =", "unknown field `argument`"),
        (PLACE, "", "at `at`"),
        (PLACE, '{ kind = "upload" }', "needs a `function` or an `op`"),
        (PLACE, '{ op = "aten::to", under = "a.py" }', "need a `function`"),
        ("losses.py:focal_loss", "losses.py:12", "with no line number"),
        ("ourlib/losses.py:focal_loss", "ourlib.losses.focal_loss", 'as "package/file.py:function"'),
    ],
)
def test_a_bad_file_gets_its_cause_and_the_next_step(load, old, new, cause):
    with pytest.raises(FileError, match=f"ours.toml: .*{cause}.*docs/reference/catalogue.md"):
        load(OURS.replace(old, new))


def test_a_file_that_cannot_be_read(load, tmp_path):
    with pytest.raises(FileError, match=r"none.toml: No such file.*\[tool.syncscope\]"):
        load_catalogue([tmp_path / "none.toml"])
    with pytest.raises(FileError, match="Save it as UTF-8"):
        load(OURS, "utf-16")


def test_only_the_libraries_that_a_sync_names_are_read():
    program = """
import sys
from syncscope.catalogue import load_catalogue
sys.addaudithook(lambda event, of: event == "open" and str(of[0]).endswith(".toml") and print(of[0]))
catalogue = load_catalogue()
print("loaded")
for _ in range(2):
    catalogue.match([], ["aten::item"], "download")
"""
    assert [re.split(r"[/\\]", line)[-1] for line in python("-c", program).stdout.splitlines()] == [
        "loaded",
        "torch.toml",
    ]


def test_the_page_is_current():
    written = runpy.run_path(ROOT / "docs/generate_catalogue.py")["page"]()
    assert written == PAGE, "run: python docs/generate_catalogue.py"
