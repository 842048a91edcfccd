"""The JSON of each command, and a project's settings, as release 24eae37 wrote them."""

import gzip
import json
import tarfile
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner
from compatibility.test_reports import holds

from syncscope.catalogue import load_catalogue
from syncscope.cli import main
from syncscope.findings.bench import Bench
from syncscope.findings.fixes import Fixed

RELEASED = Path(__file__).parent / "24eae37"
ANSWERS = {
    words[0]: (words, old) for words, old in json.loads(gzip.decompress((RELEASED / "answers.json.gz").read_bytes()))
}


def fields(value, prefix=""):
    if isinstance(value, list):
        return {field for each in value for field in fields(each, prefix)}
    if not isinstance(value, dict) or prefix.endswith(".evidence"):
        return {prefix}
    return {field for key, each in value.items() for field in fields(each, f"{prefix}.{key}") | {f"{prefix}.{key}"}}


@pytest.mark.parametrize("name", ["check", "diff", "what-if", "path"])
def test_the_same_command_line_gives_every_field_that_it_gave(name, traces, monkeypatch):
    monkeypatch.chdir(traces)
    words, old = ANSWERS[name]
    new = json.loads(CliRunner().invoke(main, [*words, "--format", "json"]).stdout)
    assert fields(old) - fields(new) == set()
    assert (new["schema_version"], new.get("outcome")) == (old["schema_version"], old.get("outcome"))


@pytest.mark.parametrize(("name", "kind"), [("bench", Bench), ("fix", Fixed)])
def test_a_stored_timing_opens_whole(name, kind):
    _, old = ANSWERS[name]
    assert holds(json.loads(msgspec.json.encode(msgspec.convert(old, kind))), old)


@pytest.fixture
def settings(tmp_path, monkeypatch):
    with tarfile.open(RELEASED / "settings.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_accepted_ids_and_a_projects_catalogue_entry_still_hold(settings, traces):
    trace = str(traces / "two_sites/before.stack.pt.trace.json.gz")
    assert CliRunner().invoke(main, ["check", trace]).exit_code == 0
    assert "Pass count=False." in CliRunner().invoke(main, ["analyze", trace, "--format", "json"]).stdout


def test_the_releases_own_entries_load_as_a_users_files(settings):
    files = sorted(settings.glob("entries/**/*.toml"))
    assert len(files) > 5
    assert load_catalogue(files)
