"""Errors that a user can act on. The command prints their message and exits with 2."""


class SyncscopeError(Exception):
    """Bad input or bad usage. The message names the file, where there is one, and the cause."""


class FileError(SyncscopeError):
    """A file cannot be read or written."""

    def __init__(self, file: str, cause: str) -> None:
        super().__init__(file, cause)
        self.file = file
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


def missing_extra(feature: str, extra: str) -> SyncscopeError:
    return SyncscopeError(
        f"{feature} needs the '{extra}' extra. In a clone of syncscope, run: pip install \".[{extra}]\""
    )
