import pytest
from gate.made_reports import line, sync

from syncscope.errors import FileError
from syncscope.gate.settings import Accepted, Settings, find_settings, load_settings


def test_settings_come_from_the_nearest_file_that_has_the_table(tmp_path):
    (tmp_path / "pyproject.toml").write_text('\ufeff[tool.syncscope]\nbaseline = "ci/base.json"\n', encoding="utf-8")
    (tmp_path / "package").mkdir()
    (tmp_path / "package/pyproject.toml").write_text("[tool.ruff]\n")
    assert find_settings(tmp_path / "package") == Settings(baseline=str(tmp_path / "ci/base.json"))

    (tmp_path / "package/.git").mkdir()
    assert find_settings(tmp_path / "package") == Settings()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[tool.syncscope]\nmax_syncs_per_step = 1", "'max_syncs_per_step' .* did you mean 'max-syncs-per-step'"),
        ("[tool.syncscope]\ncolour = 1", "unknown key 'colour'"),
        ("[[tool.syncscope.accept]]\nreason = 'x'\nlineno = 3", r"unknown key 'lineno' in \[\[tool.syncscope.accept"),
        ("[[tool.syncscope.accept]]\nrule = 'scalar-read'", r"`reason`.*tool.syncscope.accept\[0\]"),
        ("[[tool.syncscope.accept]]\nrule = 'scalar-read'\nreason = ' '", "`reason` is empty"),
        ("[[tool.syncscope.accept]]\nreason = 'all'", "needs one of id, rule"),
        ("[tool.syncscope]\nmax-gpu-idle-share = 20", "<= 1.0.*max-gpu-idle-share"),
        ("[tool.syncscope]\nmax-syncs-per-step = nan", "max-syncs-per-step"),
        ("[tool.syncscope]\nmax-syncs-per-step = 'two'", "max-syncs-per-step"),
        ("[tool]\nsyncscope = 3", "tool.syncscope"),
        ("[tool.syncscope", "not valid TOML"),
        ("[tool.other]", "no .tool.syncscope. table"),
    ],
)
def test_bad_settings_name_the_file_and_the_key(tmp_path, text, cause):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(FileError, match=f"pyproject.toml: .*{cause}"):
        load_settings(tmp_path / "pyproject.toml")


@pytest.mark.parametrize(
    ("fields", "fits"),
    [
        ({"file": "pkg/train.py", "function": "step"}, True),
        ({"file": "src/pkg/train.py"}, True),
        ({"file": "rain.py"}, False),
        ({"file": "other/train.py"}, False),
        ({"scope": "log", "op": "aten::item"}, True),
        ({"scope": "log", "op": "aten::nonzero"}, False),
        ({"function": "evaluate"}, False),
        ({"source": "loss.item()"}, True),
        ({"source": "accuracy.item()"}, False),
        ({"id": "0123"}, False),
    ],
)
def test_an_acceptance_must_fit_in_every_field(fields, fits):
    finding = sync(line(3, "total += loss.item()", file="pkg/train.py"), scopes=["epoch", "log"])
    assert Accepted(reason="Needed", **fields).names(finding) == fits
