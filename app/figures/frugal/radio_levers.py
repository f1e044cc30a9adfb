"""What the levers of frugal-interference do to energy, time and uploads, with the radio alone."""

from typing import Any

from windflower.figures.frugal.interference import RADIO_LEVERS, THEIR_RADIO
from windflower.reports.groups import Group
from windflower.reports.measures import DELIVERED, Measure
from windflower.reports.tables import Cell, Table
from windflower.results import Run

_THEIRS = THEIR_RADIO._replace(name="with PAGNN + branch and bound")
_WORLDS: dict[str, tuple[str, dict[str, Any]]] = {
    "frugal-radio": ("As in the paper", {}),
    "frugal-radio-crowded": ("Eightfold interference", {"network.interference_factor": 8}),
    "frugal-radio-tight": ("2.5 mJ a round", {"energy.round_limit_j": 0.0025}),
}


def definitions(quick: bool) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each sweep's title and definition, under its name."""
    seeds, rounds = (2, 10) if quick else (10, 60)

    def definition(world: dict[str, Any]) -> dict[str, Any]:
        # PAGNN's weights are trained for the paper's radio, and would be at a loss in the others.
        methods = RADIO_LEVERS if world else [*RADIO_LEVERS, _THEIRS]
        cases = {method.name: method.keys | {"rounds": rounds} for method in methods}
        sweep = {"seeds": seeds, "cases": cases}
        return {"extends": "pagnn-cifar", "task.model": "none", **world, "sweep": sweep}

    return {name: (title, definition(world)) for name, (title, world) in _WORLDS.items()}


def table(sweeps: dict[str, list[Group]]) -> Table:
    measures = [
        DELIVERED,
        Measure("", "Energy an upload (mJ)", _millijoules_an_upload),
        Measure(
            "", "Time a round (s)", lambda run: run.summary["elapsed_s"] / run.summary["rounds"]
        ),
        Measure("", "Evenness", _evenness),
    ]
    rows: list[list[Cell]] = [
        [
            title,
            group.name(),
            *(measure.over(group) for measure in measures),
            sum(run.summary["over_limit"] for run in group.runs.values()),
        ]
        for title, groups in sweeps.items()
        for group in groups
    ]
    header = ["Setting", "Method", *(measure.label for measure in measures), "Limits broken"]
    caption = (
        "Energy is all that was spent, over the uploads that arrived. Evenness is Jain's index of "
        "how often each training sample went into one: 1 when all did equally."
    )
    return Table("frugal-radio", "The radio alone", caption, header, rows)


def _millijoules_an_upload(run: Run) -> float | None:
    delivered = run.summary["delivered"]
    return 1000 * run.summary["energy_j"] / delivered if delivered else None


def _evenness(run: Run) -> float | None:
    rows = run.devices
    passes = rows.work.where(rows.status == "delivered", 0).groupby(rows.device).sum()
    samples = rows.groupby("device").samples.first()
    spread = samples.sum() * (passes**2 / samples).sum()
    return float(passes.sum() ** 2 / spread) if spread else None
