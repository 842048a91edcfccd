"""The whole report, and its stored form."""

from pathlib import Path
from typing import Any

import msgspec

from syncscope.errors import FileError
from syncscope.findings.job import Job
from syncscope.findings.report import Notice, TraceReport

SCHEMA_VERSION = 1


class Report(msgspec.Struct, kw_only=True):
    """A syncscope report: one entry for each trace, and a job where they are ranks of one."""

    schema_version: int = SCHEMA_VERSION
    traces: list[TraceReport]
    job: Job | None = None
    warnings: list[Notice] = []  # About files that gave no entry in `traces`


class _Header(msgspec.Struct):
    schema_version: int


def encode_json(document: object) -> bytes:
    """As every JSON file that users read is written."""
    return msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n"


def decode_report(content: bytes, file: str) -> Report:
    try:
        # A shell on Windows stores redirected output as UTF-16, or with a byte order mark.
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        version = msgspec.json.decode(text, type=_Header).schema_version
        if version > SCHEMA_VERSION:
            raise FileError(file, f"the report has format {version}, from a newer syncscope; upgrade to read it")
        return msgspec.json.decode(text, type=Report)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FileError(file, f"not a syncscope JSON report ({error})") from None


def load_report(path: Path) -> Report:
    try:
        return decode_report(path.read_bytes(), str(path))
    except OSError as error:
        raise FileError(str(path), error.strerror or str(error)) from None


def report_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Report)}
