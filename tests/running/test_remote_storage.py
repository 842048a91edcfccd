import http.server
import importlib.util
import os
import threading
from pathlib import Path

import pytest
from running.commands import output_of, script

pytestmark = pytest.mark.parametrize("route", ["copy"], indirect=True)

CLIENTS = {
    "boto3": """
        import io, boto3
        from boto3.s3.transfer import TransferConfig
        s3 = boto3.client("s3", "us-east-1", endpoint_url=URL, aws_access_key_id="a", aws_secret_access_key="b")
        s3.put_object(Bucket="run", Key="last.pt", Body=b"trial")
        s3.upload_fileobj(io.BytesIO(b"trial"), "run", "last.pt", Config=TransferConfig(multipart_threshold=1))
        s3.copy({"Bucket": "run", "Key": "last.pt"}, "run", "best.pt")
        s3.delete_objects(Bucket="run", Delete={"Objects": [{"Key": "last.pt"}]})
        print(s3.get_object(Bucket="run", Key="last.pt")["Body"].read().decode())
    """,
    "gcsfs": """
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import storage
        bucket = storage.Client("p", AnonymousCredentials(), client_options={"api_endpoint": URL}).bucket("run")
        blob = bucket.blob("last.pt")
        blob.upload_from_string("trial")
        with blob.open("wb") as file:
            file.write(b"trial")
        bucket.rename_blob(blob, "best.pt")
        blob.delete()
        print(blob.download_as_text())
    """,
    "aiohttp": """
        import fsspec
        store = fsspec.filesystem("http")
        store.pipe(f"{URL}/last.pt", b"trial")
        store.put(__file__, f"{URL}/last.pt")
        print(store.cat(f"{URL}/last.pt").decode())
    """,
}


@pytest.fixture
def bucket(monkeypatch):
    """A store that answers every request with one checkpoint. Gives the methods that it saw."""
    methods = set()

    class Store(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            methods.add(self.command)
            self.send_response(200)
            self.send_header("Content-Length", "7")
            self.end_headers()
            self.wfile.write(b"trained" * (self.command != "HEAD"))

        do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with http.server.HTTPServer(("127.0.0.1", 0), Store) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("URL", f"http://127.0.0.1:{server.server_port}")
        yield methods
        server.shutdown()


@pytest.mark.parametrize("package", CLIENTS)
def test_a_bucket_is_read_and_not_written(project, route, bucket, package):
    if not importlib.util.find_spec(package):
        pytest.skip(f"needs {package}")
    assert output_of(script(f"\n        URL = {os.environ['URL']!r}{CLIENTS[package]}")) == ["trained"]
    assert bucket <= {"GET", "HEAD"}


def test_any_remote_file_system_is_written_only_for_real(project, route):
    command = script("""
        import fsspec
        from fsspec.implementations.memory import MemoryFileSystem

        class Cloud(MemoryFileSystem):
            protocol, store = "cloud", {}
            _strip_protocol = classmethod(lambda cls, path: "/" + path.split("/")[-1])

        fsspec.register_implementation("cloud", Cloud)
        for name in "cloud://a", "simplecache::cloud://b", "memory://c", "d":
            with fsspec.open(name, "w") as file:
                file.write("trial")
        cloud = fsspec.filesystem("cloud")
        with cloud.transaction, cloud.open("e", "wb") as file:
            file.write(b"trial")
        print(len(Cloud.store), fsspec.filesystem("memory").cat("c").decode(), open("d").read())
    """)
    assert output_of(command) == ["0", "trial", "trial"]
    assert output_of(command, protected=False) == ["3", "trial", "trial"]


def test_an_argument_does_not_switch_wandb_on(project, route):
    Path("wandb.py").write_text("def init(project=None, mode=None): print(project, mode)")
    command = script("from wandb import init; init('mine', mode='online')")
    assert output_of(command) == ["mine", "disabled"]
    assert output_of(command, protected=False) == ["mine", "online"]
