import pytest

from syncscope.catalogue import load_catalogue
from syncscope.findings.report import Frame

READ = ("aten::is_nonzero", "aten::item")
TRAINER = ("train.py:main", "transformers/trainer.py:train", "transformers/trainer.py:_run_epoch")
SCALER = ("torch/amp/grad_scaler.py:step", "torch/amp/grad_scaler.py:_maybe_opt_step")
LLAMA = (
    "transformers/models/llama/modeling_llama.py:forward",
    "transformers/masking_utils.py:create_causal_mask",
    "transformers/masking_utils.py:_ignore_causal_mask_sdpa",
)


def key(*frames, ops=READ, kind="download", text=None, catalogue=None):
    stack = [Frame(file=file, function=name, line=1) for file, name in (each.rsplit(":", 1) for each in frames)]
    if text:
        stack[-1].source = text
    entry = (catalogue or load_catalogue()).match(stack, ops, kind)
    return entry and entry.key


@pytest.mark.parametrize(
    "folder",
    ["", "site-packages/", "/usr/lib/python3/dist-packages/", "/src/pytorch/", "C:\\env\\Lib\\site-packages\\"],
)
def test_a_library_is_found_however_it_was_installed(folder):
    assert key("train.py:main", *(folder + frame for frame in SCALER)) == "torch/grad-scaler"


def test_a_package_is_not_mistaken_for_one_whose_name_it_holds():
    assert key("sentence_transformers/trainer.py:_run_epoch") is None
    assert key("site-packages/other/transformers/trainer.py:_run_epoch") is None


def test_lightning_goes_by_both_its_names():
    frames = (
        "pytorch_lightning/trainer/connectors/logger_connector/result.py:metrics",
        "lightning_fabric/utilities/apply_func.py:to_item",
    )
    assert key(*frames) == "lightning/progress-bar"


def test_wrappers_and_comprehensions_belong_to_their_caller():
    assert key(*SCALER, "torch/amp/grad_scaler.py:<genexpr>", "torch/_tensor.py:__float__") == "torch/grad-scaler"


def test_an_outer_frame_does_not_claim_what_happens_further_in():
    assert key(*TRAINER) == "transformers/nan-filter"
    assert key(*TRAINER, "train.py:compute_loss") is None
    assert key(*TRAINER, "kornia/losses.py:dice") is None
    assert key(*TRAINER, "transformers/optimization.py:step") is None
    assert key(*TRAINER, *LLAMA) == "transformers/causal-mask"


def test_the_caller_decides_the_remedy():
    assert key(*TRAINER, "accelerate/optimizer.py:step", *SCALER) == "transformers/grad-scaler"
    assert key(*TRAINER, "train.py:on_step_end", *SCALER) == "torch/grad-scaler"
    assert key("train.py:main", "transformers/generation/utils.py:generate", *LLAMA) == "transformers/generate-mask"


def test_a_ready_mask_is_advised_only_where_it_gives_the_same_results():
    sliding = LLAMA[0], "transformers/masking_utils.py:create_sliding_window_causal_mask", LLAMA[2]
    assert key("train.py:main", *sliding) == "transformers/other-mask"
    assert (
        key("train.py:main", "transformers/models/opt/modeling_opt.py:forward", *LLAMA[1:]) == "transformers/other-mask"
    )
    assert key("train.py:main", "site-packages/trl/trainer.py:score", *LLAMA) == "transformers/other-mask"


def test_an_operator_is_enough_with_no_stack():
    assert key(ops=["aten::linalg_inv", "aten::_linalg_check_errors", "aten::item"]) == "torch/inverse"
    assert key(ops=["CtcLossBackward0", "aten::_ctc_loss_backward", "aten::to"], kind="upload") == "torch/ctc-loss"
    assert key(ops=["torchvision::nms", "aten::nonzero"]) == "torchvision/nms"
    assert key() is None
    assert key(ops=[], kind="wait") is None


def test_an_edit_is_advised_only_where_the_user_makes_the_call():
    ops = ["aten::linalg_inv", "aten::item"]
    assert key("train.py:main", ops=ops) == "torch/inverse"
    assert key("train.py:main", "site-packages/kornia/warp.py:warp", ops=ops) is None
    assert key("train.py:main", ops=["aten::linalg_matrix_power", *ops]) is None
    knows_kornia = load_catalogue(is_library=lambda file: file.startswith("kornia/"))
    assert key("train.py:main", "kornia/warp.py:warp", ops=ops, catalogue=knows_kornia) is None
    scatter = "torch_geometric/utils/_scatter.py:scatter"
    assert key("train.py:main", scatter) == "torch_geometric/scatter-size"
    assert key("train.py:main", "torch_geometric/nn/pool/edge_pool.py:forward", scatter) is None


def test_a_loss_module_stands_for_its_function():
    frames = "train.py:main", "torch/nn/modules/loss.py:forward", "torch/nn/functional.py:cross_entropy"
    assert key(*frames, ops=["aten::cross_entropy_loss", "aten::nonzero"]) == "torch/smoothed-cross-entropy"


def test_a_lines_text_tells_two_syncs_of_one_function_apart():
    assert (
        key(*TRAINER, text="and (torch.isnan(tr_loss_step) or torch.isinf(tr_loss_step))") == "transformers/nan-filter"
    )
    assert key(*TRAINER, text="if grad_norm > limit:") is None
    model = "transformers/models/dbrx/modeling_dbrx.py:forward"
    assert key(model, text="if expert_mask.any():") == "transformers/own-experts"
    assert key(model) is None


def test_step_counters_are_not_blamed_for_an_optimizer_that_keeps_them_on_the_gpu():
    read = "torch/optim/optimizer.py:_get_value"
    assert key("torch/optim/adam.py:_multi_tensor_adam", read) == "torch/step-counters"
    assert key("torch/optim/asgd.py:_multi_tensor_asgd", read) is None


@pytest.mark.parametrize(
    ("frames", "kind", "expected"),
    [
        (
            ["keras/src/utils/progbar.py:update", "keras/src/backend/torch/core.py:transform"],
            "download",
            "keras/progress-bar",
        ),
        (["torchmetrics/utilities/compute.py:_safe_divide"], "upload", "torchmetrics/safe-divide"),
        (["x_transformers/attend.py:flash_attn"], "download", "x_transformers/masked-rows"),
        (["transformers/modeling_flash_attention_utils.py:_get_unpad_data"], "download", "transformers/flash-lengths"),
    ],
)
def test_entries_with_no_recording(frames, kind, expected):
    assert key("train.py:main", *frames, kind=kind) == expected
