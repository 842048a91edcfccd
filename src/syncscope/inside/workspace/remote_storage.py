"""A checkpoint in a bucket is out of the workspace's reach, so a trial would overwrite it.

This makes the common Python clients answer each write without sending it. Reads go through.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from syncscope.inside.after_import import after_import

# File systems that stay on this machine, or hand their work to another one. The Hub has hub.py.
_NOT_REMOTE = {"file", "local", "memory", "zip", "tar", "dir", "asyncwrapper", "async_wrapper", "generic", "reference"}
_NOT_REMOTE |= {"cached", "blockcache", "filecache", "simplecache", "hf"}
_FSSPEC_CHANGES = (
    *("put", "put_file", "pipe", "pipe_file", "touch", "copy", "cp_file", "merge"),
    *("mv", "mv_file", "rm", "rm_file", "mkdir", "makedirs", "rmdir"),
)
_AZURE_CHANGES = (
    *("upload_blob", "upload_blob_from_url", "start_copy_from_url", "delete_blob"),
    *("stage_block", "commit_block_list", "create_append_blob", "append_block"),
)


def drop_writes() -> None:
    after_import("botocore.handlers", _drop_s3_writes)
    # Its native client would bypass botocore.
    after_import("boto3.s3.transfer", lambda: setattr(sys.modules["boto3.s3.transfer"], "HAS_CRT", False))
    after_import("fsspec.spec", _drop_fsspec_writes)
    after_import("google.cloud.storage", _drop_google_writes)
    after_import("azure.storage.blob", _drop_azure_writes)


def _drop_s3_writes() -> None:
    sys.modules["botocore.handlers"].BUILTIN_HANDLERS.append(("before-call.s3", _answer_for_s3))


def _answer_for_s3(model: Any, **_: Any) -> tuple[Any, dict[str, Any]] | None:
    if model.http["method"] in ("GET", "HEAD") or model.name == "SelectObjectContent":
        return None
    response = sys.modules["botocore.awsrequest"].AWSResponse("", 200, {}, None)
    stored = {"ETag": '"unsent"'}
    fields = {"UploadId": "unsent", "CopyObjectResult": stored, "CopyPartResult": stored, **stored}
    return response, {"ResponseMetadata": {"HTTPStatusCode": 200, "HTTPHeaders": {}}, **fields}


def _drop_fsspec_writes() -> None:
    """Each store overrides other methods, and some bind theirs to the instance. So each instance is changed."""
    import inspect  # Not at the start of every Python in the workspace

    metaclass: Any = type(sys.modules["fsspec.spec"].AbstractFileSystem)
    make = metaclass.__call__

    def make_read_only(cls: Any, *arguments: Any, **options: Any) -> Any:
        store = make(cls, *arguments, **options)
        protocols = {store.protocol} if isinstance(store.protocol, str) else set(store.protocol)
        if protocols & _NOT_REMOTE or vars(store).get("pipe_file") is _unsent:  # Instances are cached.
            return store
        for name in (*_FSSPEC_CHANGES, *(f"_{each}" for each in _FSSPEC_CHANGES)):
            if method := getattr(store, name, None):
                setattr(store, name, _unsent_later if inspect.iscoroutinefunction(method) else _unsent)
        store.open, store._open = _only_for_reading(store.open), _only_for_reading(store._open)
        return store

    metaclass.__call__ = make_read_only


def _drop_google_writes() -> None:
    storage = sys.modules["google.cloud.storage"]
    for name in ("upload_from_file", "upload_from_filename", "upload_from_string", "compose"):
        setattr(storage.Blob, name, _unsent)
    for name in ("copy_blob", "delete_blob", "delete_blobs"):
        setattr(storage.Bucket, name, _unsent)
    storage.Blob.rewrite = lambda *_, **__: (None, 0, 0)  # No token, so the copy is complete.
    storage.Blob.open = _only_for_reading(storage.Blob.open, default_mode="r")


def _drop_azure_writes() -> None:
    blob = sys.modules["azure.storage.blob"]
    for name in _AZURE_CHANGES:
        setattr(blob.BlobClient, name, _unsent)
    blob.ContainerClient.delete_blobs = _unsent


def _only_for_reading(open_file: Callable[..., Any], default_mode: str = "rb") -> Callable[..., Any]:
    import tempfile

    @functools.wraps(open_file)
    def opened(path: Any, mode: str = default_mode, *arguments: Any, **options: Any) -> Any:
        if set(mode) <= set("rbt"):
            return open_file(path, mode, *arguments, **options)
        return tempfile.TemporaryFile("w+b") if "b" in mode else tempfile.TemporaryFile("w+", encoding="utf-8")

    return opened


def _unsent(*_: Any, **__: Any) -> None:
    pass


async def _unsent_later(*_: Any, **__: Any) -> None:
    pass
