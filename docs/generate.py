"""Writes the parts of the docs that come from the code. A test fails when they are out of date.

In the pages that show output, a `console` block holds one command and the start of its output.
It keeps its number of lines.
"""

import json
import re
import shlex
from contextlib import chdir
from pathlib import Path

from click.testing import CliRunner

from syncscope.cli import main
from syncscope.findings.document import report_schema
from syncscope.render.explain import rules_page
from syncscope.rules import RULES

DOCS = Path(__file__).resolve().parent
CONSOLE_BLOCK = re.compile(r"(```console\n\$ syncscope (.* traces/.*)\n)((?:.*\n)*?)(?=```)")


def with_real_output(block):
    with chdir(DOCS.parent):
        lines = CliRunner().invoke(main, shlex.split(block[2])).stdout.splitlines(keepends=True)
    return block[1] + "".join(lines[: block[3].count("\n")])


def pages():
    written = [DOCS / "guides/symptoms.md", DOCS / "reference/commands.md"]
    return {
        **{page: CONSOLE_BLOCK.sub(with_real_output, page.read_text(encoding="utf-8")) for page in written},
        DOCS / "reference/rules.md": rules_page(RULES.values()),
        DOCS / "report.schema.json": json.dumps(report_schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
