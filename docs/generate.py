"""Writes the pages that come from the code. A test fails when they are out of date."""

import json
from pathlib import Path

from syncscope.findings.document import report_schema
from syncscope.render.explain import rules_page
from syncscope.rules import RULES


def pages():
    return {"rules.md": rules_page(RULES.values()), "report.schema.json": json.dumps(report_schema(), indent=2) + "\n"}


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent / name).write_text(text, encoding="utf-8")
