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
    job: Job | None = None  # Of several, the one that started last
    warnings: list[Notice] = []  # About files that gave no entry in `traces`
    other_jobs: list[Job] = []  # Other launches among the files, latest first

    @property
    def jobs(self) -> list[Job]:
        return [self.job, *self.other_jobs] if self.job else []

    @property
    def outside_jobs(self) -> list[int]:
        """The indexes of the traces that are no job's ranks."""
        ranks = {rank.trace for job in self.jobs for rank in job.ranks}
        return [index for index in range(len(self.traces)) if index not in ranks]

    def of_job(self, job: Job) -> "Report":
        ranks = [msgspec.structs.replace(rank, trace=index) for index, rank in enumerate(job.ranks)]
        traces = [self.traces[rank.trace] for rank in job.ranks]
        return Report(traces=traces, job=msgspec.structs.replace(job, ranks=ranks), warnings=self.warnings)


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
