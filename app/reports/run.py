"""The report of one run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from windflower.boards import read_boards
from windflower.radio.settling import Status
from windflower.reports import device_charts
from windflower.reports.app_metrics import metrics_section
from windflower.reports.boards import boards_section, slow_board_notes
from windflower.reports.columns import choose_metrics, column_named, columns_of
from windflower.reports.digest import Digest, read_digest, read_history
from windflower.reports.drawing import Chart
from windflower.reports.excerpts import excerpt_charts
from windflower.reports.learning_charts import COSTS, accuracy_chart
from windflower.reports.measures import MEASURES
from windflower.reports.numbers import count, number, percent
from windflower.reports.page import Headline, Page, Section, write_page
from windflower.reports.simplifications import simplifications_section
from windflower.reports.statistics import cost_to_reach
from windflower.reports.tables import Cell, Table
from windflower.results import Run
from windflower.server.flower.marks import strategy_file
from windflower.server.record.folder import RunFolder
from windflower.server.record.summary import why_nothing_arrived
from windflower.server.scenario.deployment import OWN_MODEL
from windflower.server.scenario.ideal import is_ideal
from windflower.server.scenario.settings import POLICY_KEYS, Scenario

_LOSSES = "test_loss", "train_loss"
_USUAL = ("scheduled", "delivered", "energy_j", "elapsed_s", "wall_s", "test_accuracy")


def write_run_report(run: Run) -> Path:
    """The page alone, into the run's own folder."""
    return write_page(run_page(run), run.path, files=False)


def run_page(run: Run, target: float | None = None, metrics: Sequence[str] = ()) -> Page:
    digest, history = read_digest(run), read_history(run)
    learning = [accuracy_chart({"": [history]}, cost, target) for cost in COSTS]
    if run.scenario.task.model == OWN_MODEL:
        learning[0] = replace(learning[0], caption="The global model, as the app evaluates it.")
    losses = [column_named(key).chart({"": [run]}) for key in _LOSSES]
    learning += losses * run.scenario.task.trains
    boards = read_boards(run.path, recent=None)
    taking_part = [
        device_charts.schedule_chart(digest),
        device_charts.timeline_chart(digest),
        device_charts.fairness_chart(digest),
    ]
    battery = run.scenario.energy.battery
    energy = [device_charts.battery_chart(run, digest)] if battery else []
    energy.append(device_charts.energy_chart(digest, battery))
    if run.scenario.network.channel_file is None:
        energy.append(device_charts.cell_chart(run, digest))
    headlines = _headlines(run)
    if target is not None:
        rounds, joules, seconds = (cost_to_reach(history.accuracy, x, target) for x in history[:3])
        value, detail = "Never", "no evaluation reached it"
        if np.isfinite(rounds):
            value, detail = f"{number(joules)} J", f"round {rounds:,.0f}, {number(seconds)} s"
        headlines.append(Headline(f"To reach {100 * target:g}%", value, detail))
    versions = ", ".join(" ".join(each) for each in run.summary["versions"].items())
    scenario = RunFolder(run.path).scenario_file.read_text(encoding="utf-8")
    return Page(
        title=run.path.name,
        subtitle=_describe(run),
        headlines=headlines,
        notes=[*slow_board_notes(boards), *_notes(run)],
        sections=[
            Section("Learning", [each for each in learning if each.data["Series"]]),
            metrics_section(run.path),
            Section("Who took part", taking_part),
            Section("Time, band and movement", excerpt_charts(run)),
            Section("Energy", energy),
            Section("Also recorded", _column_charts(run, metrics)),
            boards_section(boards),
            *simplifications_section([run.scenario]),
            Section("Details", tables=[_energy_table(digest, battery), _device_table(digest)]),
        ],
        listing=("Scenario", f"# {run.summary['engine']} engine; {versions}\n{scenario}"),
    )


def _column_charts(run: Run, metrics: Sequence[str]) -> list[Chart]:
    """Those that the user names, and those of the policies and of optional features."""
    columns = choose_metrics(metrics, MEASURES, [run])[1]
    columns += [column_named(key) for key in columns_of(run, "rounds.csv") if key not in _USUAL]
    by_name = {each.name: each for each in columns if each.key not in _LOSSES}
    charts = (column.chart({"": [run]}) for column in by_name.values())
    return [chart for chart in charts if chart.data["Series"]]


def _describe(run: Run) -> str:
    scenario, oracles = run.scenario, run.summary["oracles"]
    task, network = scenario.task, scenario.network
    named, usual = strategy_file(RunFolder(run.path)), Scenario()
    policies = ", ".join(
        f"{kind.replace('method', 'compression')} {Path(scenario.choice(kind).name).name}"
        + " (oracle)" * (kind in oracles)
        for kind in POLICY_KEYS
        if kind in ("scheduler", "power") or scenario.choice(kind).name != usual.choice(kind).name
    )
    learning = f"{Path(task.model).name} on {Path(task.dataset).name}"
    if task.model == OWN_MODEL:
        strategy = named.read_text(encoding="utf-8") if named.exists() else "WirelessStrategy"
        learning = f"a Flower app's own model, under {strategy}"
    return (
        f"{count(network.devices, 'device')}, {count(network.base_stations, 'station')} of "
        f"{count(network.antennas, 'antenna')} · {learning if task.trains else 'radio only'} · "
        f"{policies} · seed {scenario.seed}"
    )


def _headlines(run: Run) -> list[Headline]:
    summary = run.summary
    accuracy, fairness, energy_j = (summary[k] for k in ("final_accuracy", "fairness", "energy_j"))
    wasted = (
        f"{percent(summary['wasted_j'] / energy_j)} of it wasted" if energy_j else "nobody trained"
    )
    arrived = f"{summary['delivered']:,} of {summary['scheduled']:,} arrived"
    headlines = [
        Headline("Energy spent", f"{number(energy_j)} J", wasted),
        Headline(
            "Emulated time", f"{number(summary['elapsed_s'])} s", count(summary["rounds"], "round")
        ),
        Headline("On air a round", number(summary["mean_scheduled"]), arrived),
        Headline("Fairness", "n/a" if fairness is None else f"{fairness:.3f}", "Jain's index"),
    ]
    if accuracy is not None:
        best = f"best {summary['best_accuracy']:.1%}"
        headlines.insert(0, Headline("Final accuracy", f"{accuracy:.1%}", best))
    return headlines


def _notes(run: Run) -> list[str]:
    summary = run.summary
    notes = [
        f"Oracle: the {kind} policy saw the future. It gives a bound; no real station can run it."
        for kind in summary["oracles"]
    ]
    if is_ideal(run.scenario):
        notes.append("Ideal FL has no real radio, so its energy and time mean nothing.")
    if not summary["delivered"]:
        notes.append(why_nothing_arrived(summary))
    if summary["format_version"] == 1:
        notes.append(
            "Windflower 0.1 made this run. Its harvest advanced by one period in every round, "
            "and a round in which nobody worked took no emulated time."
        )
    if summary["over_limit"]:
        notes.append(
            f"{summary['over_limit']:,} of {count(summary['scheduled'], 'upload')} broke a limit "
            "on error rate, time or energy (over_limit in devices.csv)."
        )
    if summary["failed"] or summary["offline"]:
        notes.append(
            f"Devices failed {count(summary['failed'], 'time')} and were offline "
            f"{count(summary['offline'], 'time')}; the detail column of devices.csv says why."
        )
    return [*notes, *summary["notes"]]


def _energy_table(digest: Digest, battery: bool) -> Table:
    harvested_j = float(digest.energy_j["harvested_j"].sum())
    rows: list[tuple[Cell, ...]] = [
        ("In the batteries at the start", digest.initial_j, ""),
        ("Harvested", harvested_j, ""),
    ]
    flows = device_charts.energy_flows(digest, battery)
    rows = rows * battery + [(use, "", joules) for use, (joules, _) in flows.items()]
    caption = "The two columns have the same sum." if battery else "The devices have no batteries."
    return Table(
        "energy", "Energy account", caption, ["Item", "In (J)", "Out (J)"], rows, folded=True
    )


def _device_table(digest: Digest) -> Table:
    columns = {"Device": np.arange(len(digest.statuses))}
    for status, (label, _) in device_charts.STATUS_LOOKS.items():
        if status is Status.DELIVERED or digest.statuses[:, status].any():
            columns[label] = digest.statuses[:, status]
    labels = ("Receiving", "Computing", "Transmitting", "Idling", "Harvested", "Overflow")
    totals = {
        f"{label} (J)": joules.sum(axis=1)
        for label, joules in zip(labels, digest.energy_j.values(), strict=True)
        if joules.any()
    }
    rows = list(
        zip(*(each.tolist() for each in (*columns.values(), *totals.values())), strict=True)
    )
    caption = "Rounds in each status, and energy over the whole run."
    return Table("devices", "Each device", caption, [*columns, *totals], rows, folded=True)
