"""The parts of `windflower reproduce frugal`: each runs its sweeps and returns its sections."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from windflower.figures.frugal import harvest, interference, radio_levers, standings, uploads
from windflower.figures.frugal.contest import Contest, Sweep, hold
from windflower.reports.groups import Group
from windflower.reports.page import Section
from windflower.server.scenario.keys import Table

_QUICK_WORLD: Table = {"task.dataset": "mnist-5k", "task.test_samples": 300}
_QUICK_WORLDS: dict[str, Table] = {
    "usem-skewed": {"rounds": 30, "task.samples_per_device": 50},
    "pagnn-cifar": {
        "rounds": 20,
        "task.model": "softmax",
        "link.model_bits": interference.CNN_BITS,
    },
}


def _harvest(sweep: Sweep, quick: bool) -> list[Section]:
    return [
        _section("harvest", "Against USEM", harvest.CONTESTS, sweep, quick, ("energy_j", "round")),
        _section("harvest-more", "On other seeds", harvest.MORE_SEEDS, sweep, quick),
        _section("harvest-levers", "What each lever gives", harvest.LEVERS, sweep, quick),
        _section("harvest-elsewhere", "Harvesting, untuned", harvest.ELSEWHERE, sweep, quick),
    ]


def _scheduler(sweep: Sweep, quick: bool) -> list[Section]:
    defined = uploads.definitions(quick)
    groups = _by_title(defined, sweep)
    charts = [uploads.chart(name, title, groups[title]) for name, (title, _) in defined.items()]
    return [Section("The online scheduler against the oracle", charts, [uploads.table(groups)])]


def _interference(sweep: Sweep, quick: bool) -> list[Section]:
    title, costs = "Against PAGNN + branch and bound", ("energy_j", "elapsed_s")
    elsewhere = interference.ELSEWHERE[: 1 if quick else None]  # most others train PAGNN first
    groups = _by_title(radio_levers.definitions(quick), sweep)
    return [
        _section("interference", title, interference.CONTESTS, sweep, quick, costs),
        _section("interference-levers", "What each lever gives", interference.LEVERS, sweep, quick),
        Section("What the radio's levers give", tables=[radio_levers.table(groups)]),
        _section("interference-elsewhere", "Interference, untuned", elsewhere, sweep, quick),
    ]


PARTS: dict[str, Callable[[Sweep, bool], list[Section]]] = {
    "frugal-scheduler": _scheduler,
    "frugal-harvest": _harvest,
    "frugal-interference": _interference,
}


def _by_title(defined: dict[str, tuple[str, Table]], sweep: Sweep) -> dict[str, list[Group]]:
    return {title: sweep(name, definition) for name, (title, definition) in defined.items()}


def _section(
    stem: str,
    title: str,
    held: Sequence[Contest],
    sweep: Sweep,
    quick: bool,
    costs: Sequence[str] = (),
) -> Section:
    results = [hold(_shrunk(contest) if quick else contest, sweep) for contest in held]
    return Section(
        title,
        [standings.accuracy_by(result, cost) for result in results for cost in costs],
        [filled for table in standings.TABLES if (filled := table(f"frugal-{stem}", results)).rows],
    )


def _shrunk(contest: Contest) -> Contest:
    smaller = _QUICK_WORLD | _QUICK_WORLDS[contest.preset]
    return replace(
        contest,
        title=f"{contest.title} (stand-in)",
        world=contest.world | smaller,
        seeds=2,
        tuning_seeds=1,
        most_trials=3,
    )
