"""The result of `bench` or of `fix` as one HTML file."""

from syncscope.findings.bench import Bench
from syncscope.findings.fixes import Fixed
from syncscope.render.assets import packed, self_contained
from syncscope.render.page.result import bench_page, fix_page


def render_bench_html(bench: Bench, diff: str = "") -> str:
    return self_contained("result.js", {"result": packed(bench_page(bench, diff))})


def render_fix_html(fixed: Fixed) -> str:
    return self_contained("result.js", {"result": packed(fix_page(fixed))})
