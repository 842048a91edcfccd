from pathlib import Path

import pytest

from syncscope.errors import FileError
from syncscope.source import settings
from syncscope.source.edits import DeclinedError, applied

pytest.importorskip("yaml")
pytest.importorskip("tomlkit")


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.yaml", "# Top\nt:\n  n: 0  # Few\n  m: 0\n", "# Top\nt:\n  n: 4  # Few\n  m: 0\n"),
        ("a.yaml", "t:\r\n  m: 0  # Few\r\nu: 1\r\n", "t:\r\n  m: 0  # Few\r\n  n: 4\r\nu: 1\r\n"),
        ("a.yaml", "t:\n  m:\n    - 1\n", "t:\n  n: 4\n  m:\n    - 1\n"),
        ("a.yaml", "t: {m: 0}  # Few\n", "t: {m: 0, n: 4}  # Few\n"),
        ("a.yaml", "u: &u {n: 0}\nt:\n  <<: *u\n", "u: &u {n: 0}\nt:\n  n: 4\n  <<: *u\n"),
        ("a.json", '{\n\t"t": {\n\t\t"m": 0\n\t}\n}', '{\n\t"t": {\n\t\t"m": 0,\n\t\t"n": 4\n\t}\n}'),
        ("a.json", '{"t": {}}', '{"t": {"n": 4}}'),
        ("a.toml", "[t]\nn = 0  # Few\n\n[u]\nn = 0\n", "[t]\nn = 4  # Few\n\n[u]\nn = 0\n"),
    ],
)
def test_one_key_changes_and_all_else_stays(name, before, after):
    assert applied(before, [settings.set_key(Path(name), before, ("t",), "n", 4)]) == after
    assert dict(settings.tables(Path(name), after))["t",]["n"] == 4


def test_a_value_that_other_keys_share_is_left_alone():
    with pytest.raises(DeclinedError, match="shares its value"):
        settings.set_key(Path("a.yaml"), "m: &count 0\nn: *count\n", (), "n", 4)


def test_a_file_that_cannot_be_parsed_is_named():
    with pytest.raises(FileError, match=r"a\.yaml"):
        list(settings.tables(Path("a.yaml"), "n: !!python/object/apply:print [1]"))


def test_two_keys_of_one_table_change_together():
    for name, text in [("a.yaml", "t: {m: 0}\n"), ("a.json", '{"t": {"m": 0}}'), ("a.toml", "[t]\nm = 0\n")]:
        edits = [settings.set_key(Path(name), text, ("t",), key, True) for key in ("n", "o")]
        assert dict(settings.tables(Path(name), applied(text, edits)))["t",].keys() >= {"n", "o"}
