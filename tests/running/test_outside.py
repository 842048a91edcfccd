import importlib.util
import os
from pathlib import Path

import pytest
from running.commands import output_of, script

from syncscope import running
from syncscope.running import caches


@pytest.mark.parametrize("no_bytecode", ["", "1"])
def test_compiled_and_downloaded_files_are_kept_and_the_rest_of_the_cache_is_not(
    project, route, monkeypatch, no_bytecode
):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", no_bytecode)
    (installed := project.parents[1] / "site-packages").mkdir()
    (installed / "library.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(installed))
    command = script("""
        import getpass, os, pathlib, tempfile, library
        cache = pathlib.Path.home() / ".cache"
        inductor = f"{tempfile.gettempdir()}/torchinductor_{getpass.getuser()}"
        for folder in cache / "huggingface/hub", inductor, cache / "checkpoints":
            print(os.path.exists(f"{folder}/file"))
            os.makedirs(folder, exist_ok=True)
            open(f"{folder}/file", "w").close()
    """)
    assert output_of(command) == ["False"] * 3
    [bytecode] = Path.home().rglob("library.*.pyc")
    written = bytecode.stat().st_mtime_ns
    assert output_of(command) == ["True", "True", "False"]
    assert bytecode.stat().st_mtime_ns == written


def test_a_cache_that_holds_the_project_or_lies_in_it_is_not_written(project):
    found = caches.find({**os.environ, "HF_HUB_CACHE": "..", "TRITON_CACHE_DIR": "kernels"}, project)
    assert not [folder for folder in found.folders if folder.is_relative_to(project.parent)]
    assert Path(found.variables["TRITON_CACHE_DIR"]).is_relative_to(Path.home())


@pytest.mark.parametrize("variable", ["HF_DATASETS_CACHE", "HF_HUB_CACHE", "TORCHINDUCTOR_CACHE_DIR"])
def test_a_cache_variable_does_not_open_a_folder_of_results(project, route, monkeypatch, variable):
    (checkpoint := project.parent / "results/best.pt").write_text("trained")
    monkeypatch.setenv(variable, str(checkpoint.parent))
    output_of(script(f"open({str(checkpoint)!r}, 'w').write('trial')"))
    assert checkpoint.read_text() == "trained"


@pytest.mark.parametrize(
    ("variable", "value", "folder", "is_kept"),
    [
        ("HF_DATASETS_CACHE", "/data/hf_cache", "/data/hf_cache", True),
        ("HF_HOME", "/data/hf", "/data/hf/datasets", True),
        ("HF_HOME", "/data", "/data/hub", True),
        ("HF_HOME", "/data", "/data/datasets", False),
        ("TRITON_CACHE_DIR", "/data/triton", "/data/triton", True),
        ("TRITON_CACHE_DIR", "/data/cache/me", "/data/cache/me", False),
    ],
)
def test_a_cache_is_told_by_its_name(project, variable, value, folder, is_kept):
    assert (Path(folder) in caches.find({**os.environ, variable: value}, project).folders) == is_kept


def test_the_last_trial_removes_the_cache_folders_that_stayed_empty(project):
    with caches.kept(os.environ, project) as first:
        with caches.kept(os.environ, project):
            pass
        assert all(folder.is_dir() for folder in first.folders)
    assert not os.listdir(Path.home())


def test_the_lock_of_a_build_that_was_cut_short_is_cleared(project):
    folder = Path(caches.find(os.environ, project).variables["TORCH_EXTENSIONS_DIR"])
    for name in ("dead", "live"):
        (folder / name).mkdir(parents=True)
        (folder / name / "lock").touch()
    with open(folder / "live/lock"), caches.kept(os.environ, project):
        assert list(folder.glob("*/lock")) == [folder / "live/lock"]


def test_trackers_are_off_unless_the_program_writes_for_real(project, route, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    command = script("import os; print(os.environ['WANDB_MODE'], os.environ['MLFLOW_TRACKING_URI'])")
    assert output_of(command) == ["disabled", "sqlite:///mlflow.db"]
    assert output_of(command, protected=False) == ["online", "databricks"]


@pytest.mark.skipif(not importlib.util.find_spec("huggingface_hub"), reason="needs huggingface_hub")
@pytest.mark.parametrize("route", ["copy"], indirect=True)
def test_the_hub_is_read_and_not_written(project, route):
    command = script("""
        import http.server, os, threading

        class Hub(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                print(self.command)
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b'{"id": "me/model"}')
            do_POST = do_PUT = do_DELETE = do_GET

        server = http.server.HTTPServer(("127.0.0.1", 0), Hub)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ.update(HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}", NO_PROXY="*")
        import huggingface_hub as hub

        name = hub.create_repo("me/model").repo_id
        hub.upload_folder(repo_id=name, folder_path=".", run_as_future=True).result()
        hub.HfApi().delete_repo(name)
        hub.merge_pull_request(name, 1)
        hub.pause_space(name)
        print(hub.model_info(name).id)
    """)
    assert output_of(command) == ["GET", "me/model"]


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_a_fixed_rendezvous_port_becomes_one_of_the_copys_own(tmp_path, monkeypatch):
    import torch

    from syncscope.inside.workspace import ports

    store, stores = torch.distributed.TCPStore, []
    for copy in ("first", "second"):
        (tmp_path / copy).mkdir()
        with monkeypatch.context() as patch:
            patch.setattr(store, "__init__", store.__init__)
            ports.keep_apart(str(tmp_path / copy))
            stores.append(store("127.0.0.1", 29500, is_master=True, wait_for_workers=False))
            stores[-1].set("copy", copy)
            for port in (29500, stores[-1].port):
                assert store(host_name="127.0.0.1", port=port).get("copy") == copy.encode()
    assert len({29500, *(each.port for each in stores)}) == 3


def test_a_program_that_cannot_start_is_named(project, route):
    Path("broken").write_text("#!/no/such/interpreter\n")
    os.chmod("broken", 0o755)
    with pytest.raises(Exception, match="broken: cannot be started"), running.start(running.Command.parse(["broken"])):
        pass
