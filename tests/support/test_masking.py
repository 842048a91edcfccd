import pytest

from syncscope.cli.bench import _script_diff
from syncscope.running import Command
from syncscope.support.masking import mask, mask_source


@pytest.mark.parametrize(
    "line",
    [
        'main(hub_token="SECRET")',
        "os.environ['WANDB_API_KEY'] = 'SECRET'",
        'connect({"user": "me", "password": "SECRET"})',
        'token: str = os.getenv("HF_TOKEN", "SECRET")',
        'parser.add_argument("--api-key", type=str, default="SECRET")',
        'huggingface_hub.login("SECRET")',
        'wandb.login(key="SECRET0123456789")',
        'load("https://me:SECRET@example.org/a")',
        'get("https://example.org/a?x=1&X-Amz-Signature=SECRET&y=2")',
        'headers = {"Authorization": f"Bearer SECRET"}',
        'os.system("upload --password SECRET")',
        'push(model, "hf_SECRET0123456789")  # sk-SECRET0123456789ab',
        'Client("a1b2c3d4SECRETe5f6a7b8c9d0e1f2a3b4c5d6")',
        "os.environ['WANDB_API_KEY_TEAM'] = 'SECRET'",
        'os.system("wandb login 0123456789SECRET0123456789 && python train.py")',
        'Client(apiKey=\n    "SECRET")',
    ],
)
def test_a_secret_in_code_is_masked(line):
    assert "SECRET" not in mask_source(line)
    assert "***" in mask_source(line)


@pytest.mark.parametrize(
    "line",
    [
        "load(name, token=args.token)",
        'tokenizer.pad_token = "<pad>"',
        "next_token = logits.argmax().item()",
        'if token == "<eos>":',
        'if key == "loss":',
        'value = batch.get("key", "input_ids")',
        'hf_hub_download("google-bert/bert-base-uncased", "model.safetensors")',
        'log(rows, key="loss")',
        'print(f"token: {token.item()}")',
        'print(f"tokens={n} key={key.item()}")',
    ],
)
def test_ordinary_code_is_kept(line):
    assert mask_source(line) == line


def test_a_label_and_the_output_hold_no_secret():
    words = ["train.py", "--api-key", "first one", "--hub_token=second1", "db.password=third1", "--max-tokens", "8"]
    command = Command(tuple(words), {"HF_TOKEN": "fourth1", "FAST": "1"})
    assert command.label == "HF_TOKEN=*** FAST=1 train.py --api-key *** --hub_token=*** db.password=*** --max-tokens 8"
    output = "got first one, second1, third1 and fourth1\nSLACK_SECRET=fifth1\nKeyError: 'loss'"
    assert mask(output, command.secrets) == "got ***, ***, *** and ***\nSLACK_SECRET=***\nKeyError: 'loss'"


def test_a_recording_keeps_only_the_lines_that_findings_show(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from syncscope.inside.recorder import paths
    from syncscope.inside.recorder.stored_frames import FrameTable, Sources

    monkeypatch.setattr(paths, "_WORKING_DIRECTORY", tmp_path)
    script = tmp_path / "train.py"
    script.write_text('main("unnamed")  # or this\nlog(loss.item(), api_key=\n    "named")\n')
    table = FrameTable(Sources(with_text=True))
    table.numbers([(str(script), 1, "<module>"), (str(script), 3, "main")])
    caller, site = table.stored()
    assert caller == {"file": "train.py", "line": 1, "function": "<module>", "text": 'main("***")'}
    assert (site["text"], site["statement"]) == ('"***")', 'log(loss.item(), api_key=\n    "***")')


def test_the_diff_on_the_page_of_bench_holds_no_secret(tmp_path):
    for name, workers in (("old.py", 0), ("new.py", 4)):
        (tmp_path / name).write_text(f'login(token="SECRET")\nworkers = {workers}\n')
    diff = _script_diff(*(Command.parse([name], directory=tmp_path) for name in ("old.py", "new.py")))
    assert diff.endswith(' login(token="***")\n-workers = 0\n+workers = 4\n')
