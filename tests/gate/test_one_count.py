import json

import pytest
from click.testing import CliRunner
from programs import ROOT

from syncscope.cli import main

TRAINER = ROOT.parent / "shared/projects/recordings/trainer.pt.trace.json.zst"


@pytest.mark.skipif(not TRAINER.exists(), reason="needs ../shared")
def test_the_report_the_gate_and_the_diff_give_one_count(tmp_path):
    def answer(*arguments):
        return json.loads(CliRunner().invoke(main, [*map(str, arguments), "--format", "json"]).stdout)

    (saved := tmp_path / "report.json").write_text(json.dumps(report := answer("analyze", TRAINER)))
    [trace] = report["traces"]
    [check] = answer("check", saved, "--max-syncs-per-step", 1)["checks"]
    counts = {trace["host_syncs_per_step"], trace["whole_run"]["syncs_per_step"], check["value"]}
    assert counts == {answer("diff", saved, saved)["after"]["host_syncs_per_step"]}
    assert (round(check["value"], 2), trace["traced_syncs_per_step"]) == (7.19, 7.4)
