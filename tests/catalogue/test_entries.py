import ast
import re

import pytest
from catalogue.example_runs import ENTRIES, EXAMPLES, assert_agree, result_of
from catalogue.recorded import assert_borne_out, entry_of, stored_runs
from gpu.catalogue_runs import syncs_of

RUNS = stored_runs()
CHECKED = [key for key, entry in ENTRIES.items() if entry.checked == "gpu"]


def sentences(text):
    return len(re.findall(r"\.(?: |$)", text))


def test_entries_are_whole_and_short():
    for key, entry in ENTRIES.items():
        assert sentences(entry.reason) in (1, 2), key
        assert sentences(entry.fix) in (1, 2, 3), key
        assert entry.versions, key
        assert bool(entry.after) == (entry.owner in ("user", "setting") and "Upgrade" not in entry.fix), key
        assert key in EXAMPLES or not entry.after, key
        assert {other.owner for other in ENTRIES.values() if other.remedy == entry.remedy} == {entry.owner}, key


@pytest.mark.parametrize("key", [key for key, entry in ENTRIES.items() if entry.setting])
def test_a_setting_is_what_the_checked_code_does(key):
    setting = ENTRIES[key].setting
    argument = ast.unparse(ast.parse(setting.value, mode="eval"))
    [call] = ast.parse(ENTRIES[key].after).body
    names = {target.rpartition(".")[2] for target in setting.targets}
    assert ast.unparse(call.value.func).rpartition(".")[2] in names
    given = map(ast.unparse, (*call.value.args, *call.value.keywords))
    assert (f"{setting.keyword}={argument}" if setting.keyword else argument) in given


@pytest.mark.parametrize("key", CHECKED)
def test_an_entry_checked_on_a_gpu_has_a_recording_that_bears_it_out(key):
    assert RUNS[key]["fingerprint"] == EXAMPLES[key].fingerprint, 'record it again, or set checked = "source"'
    assert_borne_out(ENTRIES[key], RUNS[key])


def test_the_profilers_stacks_give_the_same_entry_or_none():
    """They have no folders and no text."""
    lost = set()
    for sync in (sync for run in RUNS.values() for sync in run["before"]):
        bare = [(file.removeprefix("site-packages/"), function, None) for file, function, _ in sync["stack"]]
        recorded, profiled = entry_of(sync), entry_of(sync | {"stack": bare})
        assert profiled in (recorded, None)
        lost |= {recorded.key} if profiled != recorded else set()
    assert {ENTRIES[key].owner for key in lost} <= {"library"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "key", [key for key, each in EXAMPLES.items() if "after" in each.sides and each.only_on != "cuda"]
)
def test_results_agree_on_the_cpu(key):
    example = EXAMPLES[key]
    for module in example.needs:
        pytest.importorskip(module)
    before, after = (result_of(example, side, "cpu") for side in example.sides)
    assert before is not None
    assert_agree(example, before, after)


@pytest.mark.parametrize(
    ("recording", "expected"),
    [
        ("everyday/adam_steps_on_gpu/before.recorded", "torch/step-counters"),
        ("everyday/bert_padding_mask/before.recorded", "transformers/padding-mask"),
        ("everyday/causal_encoder/before.recorded", "torch/causal-mask"),
        ("everyday/gpu_normalize/before.recorded", "torchvision/normalize"),
        ("everyday/mixtral_experts/before.recorded", "transformers/experts transformers/packing-check"),
        ("everyday/ppo_distributions/before.recorded", "torch/distribution-checks"),
        ("everyday/resnet_amp_scaler/before.recorded", "torch/grad-scaler"),
        ("everyday/speech_ctc/before.recorded", "torch/ctc-loss"),
        ("programs/recordings/classify", "lightning/batch-upload lightning/progress-bar torchmetrics/class-counts"),
        ("programs/recordings/generate", "transformers/generate-mask transformers/generate-stop"),
        ("programs/recordings/lora", "transformers/batch-upload transformers/causal-mask transformers/nan-filter"),
        (
            "cases/faster-rcnn",
            "torchvision/box-weights torchvision/detection-constants torchvision/detection-normalize "
            "torchvision/detection-selection torchvision/nms",
        ),
    ],
)
def test_every_library_place_of_a_real_program_is_known(shared, recording, expected):
    found = set()
    for sync in syncs_of(shared / f"{recording}.pt.trace.json.zst"):
        if sync["stack"] and "site-packages/" not in sync["stack"][-1][0]:
            assert entry_of(sync) is None
        elif sync["stack"] or entry_of(sync):
            found.add(entry_of(sync).key)
    assert sorted(found) == expected.split()
