"""Where reports go. This imports nothing heavy, because it runs inside training jobs."""

from syncscope.support.atomic_write import REPORTS_FOLDER

DEFAULT_FOLDER = REPORTS_FOLDER
DEFAULT_FORMATS = ("html", "json")
SUFFIXES = {
    "html": "html",
    "json": "json",
    "text": "txt",
    "markdown": "md",
    "sarif": "sarif",
    "junit": "xml",
    "csv": "csv",
}
