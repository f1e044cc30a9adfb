"""The benchmark's page, from its table of scores."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from windflower.benchmark.entries import OURS, World
from windflower.benchmark.scores import ABLATION, MAIN, Score
from windflower.reports import comparison_tables as tables
from windflower.reports.drawing import Chart, fit_scale, label_axes
from windflower.reports.groups import Gathered, Group
from windflower.reports.labels import Trial
from windflower.reports.measures import FAIRNESS, Measure, summarised
from windflower.reports.numbers import count
from windflower.reports.page import Page, Section
from windflower.reports.statistics import Censored, paired_difference, paired_ratio
from windflower.reports.style import look_of
from windflower.reports.tables import Cell, Table
from windflower.reports.trials import chosen_table, trials_table
from windflower.results import Run

ROUNDS = Measure("rounds", "Rounds", summarised("rounds"), censored=True)
ENERGY = Measure("energy", "Energy (J)", summarised("energy_j"), is_cost=True, censored=True)
TIME = Measure("time", "Time (s)", summarised("elapsed_s"), is_cost=True, censored=True)
ACCURACY = Measure("accuracy", "Accuracy at the budget (%)", summarised("accuracy", 100))
MEASURES = ENERGY, TIME, ROUNDS, ACCURACY, FAIRNESS
_RATIOS = (
    "A ratio is the entry's mean cost to the target over the best baseline's, ± half its 95% "
    "interval. Where a seed of either never reached the target, it is the ratio of the medians, "
    "and in brackets are the seeds on which the entry did."
)


class Standings:
    """The entries of one study in one world, by their median of joules times seconds."""

    def __init__(self, scores: Iterable[Score], world: World, *studies: str) -> None:
        self.groups: dict[str, Group] = {}
        self.rows: dict[str, Score] = {}
        for score in (s for s in scores if s.world == world.name and s.study in studies):
            group = self.groups.setdefault(score.entry, Group({"Entry": score.entry}))
            group.runs[score.seed] = run = Run(Path())
            run.summary = {k: v if v == v else None for k, v in score._asdict().items()}
            run.summary["oracles"], group.ideal = False, score.role == "ideal"
            self.rows[score.entry] = score
        self.groups = dict(sorted(self.groups.items(), key=lambda item: _rank(item[1])))

    def named(self, *roles: str) -> list[str]:
        return [name for name in self.groups if self.rows[name].role in roles]

    def gathered(self, names: Iterable[str]) -> Gathered:
        return Gathered([self.groups[name] for name in names], [], {"Entry": list(self.groups)}, {})

    def against_the_best(self, name: str) -> list[Cell]:
        """Its place, the best baseline, and its energy and time over that one's."""
        ranked, best = self.named("baseline", "ours", "yours"), self.named("baseline")[0]
        ratios = (_ratio(each, self.groups[name], self.groups[best]) for each in (ENERGY, TIME))
        return [f"{ranked.index(name) + 1} of {len(ranked)}", best, *ratios]


def bench_page(
    worlds: Sequence[World],
    scores: Sequence[Score],
    refusals: Mapping[str, str],
    trials: Mapping[str, Sequence[Trial]],
    quick: bool,
) -> Page:
    yours = next((score.entry for score in scores if score.role == "yours"), None)
    sections = [Section("Overview", tables=[overview_table(worlds, scores, refusals)])]
    sections += [_world_section(world, scores, trials.get(world.name, ())) for world in worlds]
    if not yours:
        sections.append(Section("If the costs were others", tables=[_sensitivity(worlds, scores)]))
    seeds = count(len({score.seed for score in scores}), "paired seed")
    notes = ["A quick run tunes and scores on few seeds; do not cite it."] * quick
    notes += [f"{yours} does not apply to {name}: {why}" for name, why in refusals.items()]
    return Page(
        title=f"{yours} in the benchmark" if yours else "The benchmark",
        subtitle=f"{seeds} that tuning never saw. Every entry had the same search. The reference "
        f"results are those of Windflower {scores[0].version}.",
        notes=notes,
        sections=sections,
    )


def overview_table(
    worlds: Sequence[World], scores: Sequence[Score], refusals: Mapping[str, str]
) -> Table:
    """The user's entry, or else ours, against each world's best baseline."""
    rows: list[list[Cell]] = []
    for world in worlds:
        found = Standings(scores, world, MAIN)
        if world.name in refusals:
            rows.append([world.name, "does not apply", found.named("baseline")[0], *[None] * 3])
            continue
        name, best = (found.named("yours") or found.named("ours"))[0], found.named("baseline")[0]
        gain = paired_difference(*(ACCURACY.by_seed(found.groups[each]) for each in (name, best)))
        rows.append([world.name, *found.against_the_best(name), gain])
    header = ["World", "Place", "Best baseline", "Energy ratio", "Time ratio", "Accuracy (points)"]
    subject = next((score.entry for score in scores if score.role == "yours"), OURS)
    caption = f"Places go by the median of joules times seconds to the target. {_RATIOS}"
    return Table("overview", f"{subject} against the best baseline", caption, header, rows)


def _world_section(world: World, scores: Sequence[Score], trials: Sequence[Trial]) -> Section:
    found = Standings(scores, world, MAIN)
    everyone, subject = found.gathered(found.groups), found.named("yours") or found.named("ours")
    against = {"Entry": subject[0]}
    means = tables.means_table(everyone, MEASURES, against)
    title = f"To {100 * world.target:g}% accuracy, within a budget of {world.budget_s:,g} s"
    chosen = {name: found.rows[name].chosen for name in found.groups if found.rows[name].chosen}
    folded = [
        tables.differences_table(everyone, MEASURES, against),
        chosen_table(chosen, "An empty cell is a key that the entry sets itself, or lacks."),
        *([trials_table(trials)] if trials else []),
    ]
    parts = Standings(scores, world, MAIN, ABLATION)
    if not found.named("yours") and len(parts.named("ours")) > 1:
        ablation = tables.means_table(parts.gathered(parts.named("ours")), MEASURES, against)
        folded.append(replace(ablation, name="ablation", title="The ablation of ours"))
    shown = [replace(means, title=title), *(replace(table, folded=True) for table in folded)]
    charts = [
        _scatter(found, "cost", "Cost of the target (medians)", TIME, ENERGY),
        _scatter(found, "quality", "At the budget (medians)", FAIRNESS, ACCURACY),
    ]
    return Section(
        world.title,
        [replace(chart, name=f"{world.name}-{chart.name}") for chart in charts],
        [replace(table, name=f"{world.name}-{table.name}") for table in shown],
    )


def _sensitivity(worlds: Sequence[World], scores: Sequence[Score]) -> Table:
    from scipy.stats import kendalltau

    changed = [score for score in scores if score.study not in (MAIN, ABLATION)]
    seeds, rows = {score.seed for score in changed}, []
    kept = {(score.world, score.entry) for score in changed}
    same = [s for s in scores if s.seed in seeds and (s.world, s.entry) in kept]
    for world in worlds:
        usual = Standings(same, world, MAIN).named("baseline", "ours")
        for study in dict.fromkeys([MAIN, *(score.study for score in changed)]):
            found = Standings(same, world, study)
            order = [usual.index(name) for name in found.named("baseline", "ours")]
            tau = float(kendalltau(order, sorted(order)).statistic)
            words = "none" if study == MAIN else study
            rows.append([world.name, words, *found.against_the_best(found.named("ours")[0]), tau])
    header = ["World", "Change", "Place of ours", "Best baseline", "Energy ratio", "Time ratio"]
    caption = (
        f"{count(len(seeds), 'seed')}, with the tuned values kept, and without the entries that "
        "never reach the target. Kendall's tau is 1 if the order "
        f"of the entries is as with no change, and -1 if it is reversed. {_RATIOS}"
    )
    title = "Receive power, circuit power and the cost of computing"
    return Table("sensitivity", title, caption, [*header, "Kendall's tau"], rows, keys=2)


def _scatter(found: Standings, name: str, title: str, x: Measure, y: Measure) -> Chart:
    points = {n: (_median(x, group), _median(y, group)) for n, group in found.groups.items()}
    drawn = {entry: point for entry, point in points.items() if all(map(math.isfinite, point))}
    across, up = np.array(list(drawn.values())).reshape(-1, 2).T

    def draw(axes: Axes) -> None:
        label_axes(axes, x.label, y.label)
        fit_scale(axes, "x", across)
        fit_scale(axes, "y", up)
        for entry, point in drawn.items():
            look: dict[str, Any] = look_of(list(found.rows).index(entry)) | {
                "linestyle": "",
                "markersize": 5.5,
            }
            if entry in (found.named("yours") or found.named("ours")):
                look |= {"color": "black", "marker": "*", "markersize": 11, "zorder": 3}
            axes.plot(*point, label=f" {entry}", **look)

    missing = [n for n in found.named("baseline", "ours", "yours") if n not in drawn]
    caption = f"Half of the seeds or more gave no value: {', '.join(missing)}." * bool(missing)
    return Chart(name, title, caption, draw, {"Entry": list(drawn), x.label: across, y.label: up})


def _median(measure: Measure, group: Group) -> float:
    values = list(measure.by_seed(group).values())
    return float(np.median(values)) if values else math.nan


def _ratio(cost: Measure, group: Group, baseline: Group) -> Cell:
    values = cost.by_seed(group)
    if means := paired_ratio(values, cost.by_seed(baseline)):
        return means
    above, below = _median(cost, group), _median(cost, baseline)
    reached = sum(map(math.isfinite, values.values()))
    return Censored(above / below, reached, len(values)) if math.isfinite(below) else None


def _rank(group: Group) -> tuple[float, ...]:
    """Entries that mostly miss the target go by their accuracy."""
    products = [run.summary["energy_j"] * run.summary["elapsed_s"] for run in group.runs.values()]
    cost = -1 if group.ideal else float(np.median(products))
    return cost, -np.nan_to_num(_median(ACCURACY, group))
