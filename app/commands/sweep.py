"""`windflower sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from windflower.commands.options import Assignments, Jobs, ScenarioName, overrides, split_assignment
from windflower.commands.report import parse_accuracy
from windflower.commands.run import Report, SuperLink
from windflower.core.errors import RunError, UserError


def sweep(
    scenario: ScenarioName,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B,C", help="The values that one key takes; may be repeated."),
    ] = None,
    tune: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY[=A,B,C]",
            help="First find this key's best value for each combination, on other seeds and "
            "validation data. With no values, it halves and doubles. May be repeated.",
        ),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="ACCURACY", help="As 0.9 or 90%. Tuning then seeks the least cost to reach it."
        ),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="Seeds for each combination. Default: 1.")
    ] = None,
    assignments: Assignments = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: a folder under runs/.")
    ] = None,
    jobs: Jobs = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")
    ] = None,
    superlink: SuperLink = None,
    report: Report = True,
) -> None:
    """Run a grid of scenarios on the same seeds, and compare them.

    Started again, it runs only what is not finished.
    """
    from windflower.sweeps.grid import make_grid
    from windflower.sweeps.study import run_study, sweep_folder

    axes, searches = _axes(vary or [], "--vary"), _axes(tune or [], "--tune")
    goal = None if target is None else parse_accuracy(target)
    grid = make_grid(scenario, axes, seeds, overrides(assignments), superlink, searches, goal)
    folder = sweep_folder(scenario, grid, out)
    study = run_study(grid, folder, jobs=jobs, ray=ray, report=report, progress=True)
    finished = len(study.rows) - len(study.errors)
    earlier = f" ({study.skipped:,} of them earlier)" if study.skipped else ""
    typer.echo(f"Runs      {finished:,} of {len(study.rows):,} finished{earlier}")
    if study.trials:
        typer.echo(f"Tuning    {len(study.trials):,} values tried; the results show those chosen")
    typer.echo(f"Results   {folder / 'results.csv'}")
    if study.report:
        typer.echo(f"Report    {study.report}")
    if study.errors:
        raise RunError(f"{len(study.errors):,} runs failed; the first: {study.errors[0]}")


def _axes(texts: list[str], option: str) -> dict[str, list[Any]]:
    from windflower.server.scenario.files import parse_value

    axes = {}
    for whole in texts:
        bare = option == "--tune" and "=" not in whole
        key, text = (whole.strip(), "") if bare else split_assignment(whole, option)
        if key in axes:
            raise UserError(f"{option} {key} is given twice; list all its values in one")
        values = parse_value(f"[{text}]")
        if not isinstance(values, list):
            values = [parse_value(word.strip()) for word in text.split(",")]
        axes[key] = values
    return axes
