"""`windflower reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from windflower.commands.options import Jobs


def reproduce(
    figures: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FIGURE]...",
            help="hamdi-2 to hamdi-11, yuan-2 to yuan-5, chen-ofdma, yang-fdma, tran-tdma, "
            "zhu-4, zhu-7, zhu-latency (default: all).",
        ),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Fewer seeds, built-in data: minutes, not hours.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Default: runs/figures, or runs/figures-quick."),
    ] = None,
    jobs: Jobs = None,
) -> None:
    """Redraw the papers' figures. Started again, it runs only what is not finished."""
    from windflower.figures import reproduce

    done = reproduce.reproduce(figures or (), quick=quick, out=out, jobs=jobs, progress=True)
    typer.echo(f"Runs      {done.runs:,}, of which {done.skipped:,} were there already")
    typer.echo(f"Figures   {done.page.parent} (PDF and PNG)")
    typer.echo(f"Report    {done.page}")
