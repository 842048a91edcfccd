import pytest
from catalogue.example_runs import ENTRIES, EXAMPLES
from catalogue.recorded import assert_borne_out
from gpu.catalogue_runs import can_run, record_all

CHECKED = [key for key, entry in ENTRIES.items() if entry.checked == "gpu"]


@pytest.fixture(scope="module")
def runs():
    return record_all([EXAMPLES[key] for key in CHECKED if can_run(EXAMPLES[key])])


@pytest.mark.parametrize("key", CHECKED)
def test_the_sync_is_there_before_and_gone_after(runs, key):
    if key not in runs:
        pytest.skip(f"needs {', '.join(EXAMPLES[key].needs)}")
    assert_borne_out(ENTRIES[key], runs[key])
