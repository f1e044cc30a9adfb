"""`windflower bench`."""

from pathlib import Path
from typing import Annotated

import typer

from windflower.commands.options import Jobs


def bench(
    entry: Annotated[
        str | None,
        typer.Argument(
            metavar="[CASE.toml | mine.py:policy]",
            help="Your policy, or a file of its keys. Default: show the reference results.",
        ),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="3 seeds, not 10.")] = False,
    worlds: Annotated[
        list[str] | None,
        typer.Option(
            "--world", metavar="NAME", help="phones, solar, mimo, vehicles or air; may be repeated."
        ),
    ] = None,
    regenerate: Annotated[
        bool, typer.Option("--regenerate", help="Run all the reference results anew.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a folder under runs/.")
    ] = None,
    jobs: Jobs = None,
) -> None:
    """Place a policy among the baselines, in five standard worlds.

    Started again, it runs only what is not finished.
    """
    from windflower.benchmark.placing import SCORES_NAME, place
    from windflower.reports.tables import text

    done = place(entry, quick, worlds, regenerate, out, jobs, progress=True)
    lines = [done.overview.header, *([text(cell) for cell in row] for row in done.overview.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    typer.echo(done.overview.title)
    for line in lines:
        typer.echo("  ".join(map(str.ljust, line, widths)).rstrip())
    typer.echo(f"Scores    {done.page.with_name(SCORES_NAME)}")
    typer.echo(f"Report    {done.page}")
