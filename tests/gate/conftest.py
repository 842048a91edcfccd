import pytest
from click.testing import CliRunner

from syncscope.cli import main


@pytest.fixture
def syncscope(tmp_path, monkeypatch):
    """Runs the command in an empty repository."""
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="session")
def two_sites(traces):
    return lambda variant: traces / "two_sites" / f"{variant}.pt.trace.json.gz"
