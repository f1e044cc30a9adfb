"""`windflower report`."""

from pathlib import Path
from typing import Annotated

import typer

import windflower
from windflower.commands.options import split_assignment
from windflower.core.errors import UserError


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Runs, sweeps, or folders of them.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Default: the one DIR, or a new folder under runs/."),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="[KEY=]VALUE", help="What to compare with. Default: the first."),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="ACCURACY", help="As 0.9 or 90%. Default: 95% of the best."),
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Keep only these runs; may be repeated."),
    ] = None,
    metrics: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="As accuracy,loss,energy-to-target, or any column."),
    ] = None,
    pivot: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="Add tables with a column for each value of KEY."),
    ] = None,
    style: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="ieee, ieee-latex or a style file; may be repeated."),
    ] = None,
) -> None:
    """Report on a run, or compare runs; charts also as PDF and CSV, tables as CSV and LaTeX."""
    kept: dict[str, list[str]] = {}
    for key, values in (split_assignment(text, "--where") for text in where or ()):
        kept.setdefault(key, []).append(values)
    page = windflower.report(
        folders,
        out=out,
        style=style or (),
        baseline=baseline,
        target=None if target is None else parse_accuracy(target),
        where=kept,
        metrics=metrics,
        pivot=pivot,
    )
    typer.echo(f"Report    {page}")


def parse_accuracy(text: str) -> float:
    try:
        return round(float(text.removesuffix("%")) / (100 if text.endswith("%") else 1), 12)
    except ValueError:
        raise UserError(f"--target {text}: write an accuracy, as 0.9 or 90%") from None
