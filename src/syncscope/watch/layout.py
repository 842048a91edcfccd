"""Where reports go. This imports nothing heavy, because it runs inside training jobs."""

DEFAULT_FOLDER = "syncscope-reports"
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
