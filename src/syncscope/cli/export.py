from pathlib import Path

import click

from syncscope.cli.output import progress_bar, refuse_overwrite
from syncscope.support.atomic_write import replacing


@click.command("export")
@click.argument("trace")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["perfetto", "graphml", "dot"]),
    help="perfetto is the trace with findings and the critical path marked; the others are the dependency graph.  "
    "[default: by the suffix of FILE, else perfetto]",
)
@click.option("--finding", metavar="ID", help="Only the graph around this finding.")
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path))
def command(trace: str, format_name: str | None, finding: str | None, output: Path) -> None:
    """Write a trace for Perfetto, or its dependency graph."""
    from syncscope.analysis import study_one

    format_name = format_name or {".graphml": "graphml", ".dot": "dot", ".gv": "dot"}.get(output.suffix, "perfetto")
    if finding and format_name == "perfetto":
        raise click.UsageError("--finding goes with a graph: name the file .graphml or .dot.")
    refuse_overwrite(output, [trace])
    with progress_bar() as progress:
        study = study_one(trace, progress)
    if format_name == "perfetto":
        from syncscope.view.perfetto import write_perfetto

        write_perfetto(study, output)
    else:
        from syncscope.analysis.graph_rows import GraphRows
        from syncscope.render.graphs import dot_lines, graphml_lines

        lines = (dot_lines if format_name == "dot" else graphml_lines)(GraphRows(study, finding))
        with replacing(output) as file:
            file.writelines(map(str.encode, lines))
