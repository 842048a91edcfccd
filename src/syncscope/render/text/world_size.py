"""A prediction for other numbers of ranks, for the terminal."""

from rich.console import RenderableType

from syncscope.findings.units import counted, ms
from syncscope.findings.world_size import Forecast, WhatIfRanks
from syncscope.render.plain import speedup_text
from syncscope.render.terminal import fields, heading, line, table


def world_size_text(answer: WhatIfRanks) -> list[RenderableType]:
    parts: list[RenderableType] = [line((answer.summary, "bold yellow"))]
    forecasts = {"The same batch for each rank": answer.per_rank_batch, "The same global batch": answer.global_batch}
    for title, forecast in forecasts.items():
        rows = [(f"{answer.world_size}, recorded", ms(answer.step_ms), "", speedup_text(1), "", "100%")]
        rows += [
            (
                f"{each.ranks:,}",
                ms(each.step_ms),
                " to ".join(map(ms, each.step_range)),
                speedup_text(each.throughput),
                " to ".join(f"{end:.2f}" for end in each.throughput_range),
                f"{each.efficiency:.0%}",
            )
            for each in forecast.sizes
        ]
        headers = ["Ranks", "Step", "Range", "Throughput", "Range", "For each GPU"]
        parts += [heading(title, _limit(forecast)), table(headers, rows, text_columns=(0,))]
    return [*parts, heading("Assumptions"), fields(("-", each) for each in answer.assumptions)]


def _limit(forecast: Forecast) -> str:
    ranks = counted(forecast.pays_up_to, "rank")
    if forecast.pays_throughout:
        return f"More GPUs help up to {ranks}, the most that was tried."
    return f"More GPUs stop helping beyond {ranks}: twice as many give under 1.2x."
