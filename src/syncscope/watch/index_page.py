"""The index of a folder of reports, as one page with no script."""

import os
from datetime import UTC, datetime
from html import escape
from urllib.parse import quote

from syncscope.findings.units import counted, ms
from syncscope.render.plain import printable, speedup_text
from syncscope.watch.entries import Entry, Index

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>syncscope reports</title>
<style>
:root {{ color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif; }}
body {{ margin: 2rem auto; max-width: 80rem; padding: 0 1rem; }}
h1 {{ font-size: 1.4rem; margin-bottom: 0; }}
table {{ border-collapse: collapse; min-width: 56rem; width: 100%; }}
th, td {{ border-bottom: 1px solid #8884; padding: .6rem .7rem; text-align: right; vertical-align: top; }}
td {{ font-variant-numeric: tabular-nums; white-space: nowrap; }}
th {{ font-size: .85rem; white-space: nowrap; }}
tr > :first-child {{ overflow-wrap: anywhere; padding-left: 0; text-align: left; white-space: normal; }}
a {{ color: light-dark(#0b5cc4, #7db4ff); }}
p, small {{ opacity: .75; }}
small {{ display: block; }}
mark {{ background: #e8a13355; border-radius: .25rem; color: inherit; font-size: .85rem; padding: 0 .4rem; }}
</style>
<h1>syncscope reports</h1>
<p>{count}, newest first.</p>
<table>
<tr><th>Trace<th>Rank<th>Limited by<th>Step<th>Syncs a step<th>Gain if fixed<th>Written (UTC)
{rows}
</table>
</html>
"""


def index_page(index: Index) -> str:
    return _PAGE.format(count=counted(len(index.traces), "trace"), rows="\n".join(map(_row, index.traces)))


def _row(entry: Entry) -> str:
    links = [(name, "./" + quote(os.fsencode(path))) for name, path in entry.reports.items()]
    title = f'<a href="{links[0][1]}">{_text(entry.trace)}</a>' if links else _text(entry.trace)
    state = "" if entry.state == "reported" else f" <mark>{entry.state.replace('-', ' ')}</mark>"
    others = "".join(f' <a href="{target}">{_text(name)}</a>' for name, target in links[1:])
    figures = [
        "" if entry.rank is None else str(entry.rank),
        entry.bound or "",
        "" if entry.step_ms is None else ms(entry.step_ms),
        "" if entry.host_syncs_per_step is None else f"{entry.host_syncs_per_step:.4g}",
        "" if entry.predicted_speedup is None else speedup_text(entry.predicted_speedup),
        f"{datetime.fromtimestamp(entry.modified_ns // 10**9, UTC):%Y-%m-%d %H:%M:%S}",
    ]
    cells = "".join(f"<td>{_text(figure)}" for figure in figures)
    return f"<tr><td>{title}{state}<small>{_text(entry.message)}{others}</small>{cells}"


def _text(text: str) -> str:
    return escape(printable(text))
