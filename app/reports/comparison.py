"""The report of a sweep, or of several runs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from windflower.core.errors import UserError
from windflower.reports import comparison_tables as tables
from windflower.reports.baseline import choose_baseline
from windflower.reports.columns import choose_metrics, column_named
from windflower.reports.comparison_charts import against_sections, round_sections, seed_sections
from windflower.reports.groups import Gathered, Group, gather
from windflower.reports.labels import describe, find_key
from windflower.reports.measures import (
    ACCURACY,
    DELIVERED,
    MEASURES,
    SCHEDULED,
    TIME,
    WASTED,
    Measure,
    costs_to_reach,
)
from windflower.reports.numbers import count
from windflower.reports.page import Page, Section
from windflower.reports.simplifications import simplifications_section
from windflower.reports.sources import manifest_of
from windflower.reports.trials import tuning_section

_MAX_NOTES = 5


def comparison_page(
    folders: Sequence[Path],
    title: str,
    *,
    baseline: str | Mapping[str, Any] | None = None,
    target: float | None = None,
    where: Mapping[str, Any] | None = None,
    metrics: Sequence[str] = (),
    pivot: str | None = None,
) -> Page:
    """The options are those of `windflower.report`."""
    gathered = gather(folders, where)
    groups = gathered.groups
    runs = [run for group in groups for run in group.runs.values()]
    reference = choose_baseline(gathered, baseline)
    sweep = manifest_of(folders)
    target = target or sweep.get("target") or tables.default_target(groups)
    costs = [] if target is None else costs_to_reach(groups, target)
    if metrics:
        measures, columns = choose_metrics(metrics, [*MEASURES, *costs], runs)
        drawn = measures
        if empty := [m.name for m in measures if not any(m.by_seed(group) for group in groups)]:
            raise UserError(f"metrics: none of these runs has a value of '{empty[0]}'")
    else:
        measures, columns = _telling_measures(groups), [column_named("loss")] * bool(costs)
        drawn = [each for each in measures if each is not WASTED]
        drawn += [*(column.measure for column in columns), *costs]
    results = [tables.means_table(gathered, measures, reference)]
    if pivot is not None:
        key = find_key(pivot, groups[0].values, "pivot")
        if owner := gathered.owners.get(key):
            raise UserError(f"pivot: only some methods vary {key}, so it is a part of {owner}")
        results[:0] = [tables.pivot_table(gathered, key, each, reference) for each in measures]
    if reference:
        results.append(tables.differences_table(gathered, measures, reference))
        results.append(tables.ratios_table(gathered, measures, reference))
    if target is not None:
        results += tables.target_tables(gathered, costs, target, reference)
    results += [tables.other_keys_table(gathered), tables.failures_table(gathered)]
    accuracy = any(each is ACCURACY or each in costs for each in measures)
    by_round = list(round_sections(gathered, columns, accuracy, target))
    first, last = list(against_sections(gathered, drawn, every=bool(metrics))), by_round
    keys = [key for key in gathered.keys if key not in gathered.fixed]
    if not first or set(keys) == set(gathered.owners.values()):
        by_seed = [*seed_sections(gathered, drawn), *first]
        first, last = (by_round, by_seed) if accuracy else (by_seed, by_round)
    seeds = len({seed for group in groups for seed in group.runs})
    return Page(
        title=title,
        subtitle=f"{count(len(runs), 'run')} on {count(seeds, 'seed')} in "
        + count(len(groups), "group")
        + f", by {', '.join(keys)}" * bool(keys)
        + f", at {describe(gathered.fixed)}" * bool(gathered.fixed)
        + ". Bands and bars are 95% intervals of the mean.",
        notes=_notes(gathered),
        sections=[
            *first,
            Section("In numbers", tables=[t for t in results if t.rows]),
            *last,
            *tuning_section(sweep),
            *simplifications_section(group.scenario for group in groups),
        ],
    )


def _telling_measures(groups: list[Group]) -> list[Measure]:
    """Leave out what no run has, and what only repeats another column."""
    values = {each: [each.by_seed(group) for group in groups] for each in MEASURES}
    dull = {each for each in MEASURES if not any(values[each])}
    if values[DELIVERED] == values[SCHEDULED]:
        dull.add(DELIVERED)
    if not any(any(seeds.values()) for seeds in values[WASTED]):
        dull.add(WASTED)
    if len({value for seeds in values[TIME] for value in seeds.values()}) == 1:
        dull.add(TIME)
    return [each for each in MEASURES if each not in dull]


def _notes(gathered: Gathered) -> list[str]:
    groups, notes = gathered.groups, []
    if gathered.failures:
        failed = count(len(gathered.failures), "run")
        notes.append(f"{failed} did not finish; see the list below. Means use finished runs.")
    if any(group.oracle for group in groups):
        notes.append("An oracle saw the future. It gives a bound; no real station can run it.")
    if any(group.ideal for group in groups):
        notes.append("Ideal FL has no real radio, so its energy and time are left out.")
    policies = [group.scenario.policy for group in groups if not group.ideal]
    if len({each.scheduler.name for each in policies}) > 1 and any(
        p.unequal_seats for p in policies
    ):
        notes.append(
            "The schedulers may not have the same number of seats: ranking rules such as round "
            "robin choose only a part of the fleet (policy.ranking_share), while USEM may take all "
            "of it. Set policy.per_round to give all the same."
        )
    if len({frozenset(group.runs) for group in groups}) > 1:
        notes.append("The groups differ in their seeds: trust the paired differences, not means.")
    if all(len(group.runs) == 1 for group in groups):
        notes.append("One seed gives no interval; `windflower sweep --seeds 5` runs more.")
    if others := len(tables.other_keys_table(gathered).rows):
        notes.append(f"The groups also differ in {count(others, 'other key')}; see the list below.")
    if "repeat" in gathered.keys:
        notes.append("Runs with the same scenario and seed are kept apart, as repeats.")
    summaries = [run.summary for group in groups for run in group.runs.values()]
    if len({summary["versions"]["windflower"] for summary in summaries}) > 1:
        notes.append("These runs come from different versions of Windflower.")
    own = Counter(note for summary in summaries for note in summary["notes"])
    notes += [f"In {count(runs, 'run')}: {note}" for note, runs in own.most_common(_MAX_NOTES)]
    if len(own) > _MAX_NOTES:
        notes.append(f"{count(len(own) - _MAX_NOTES, 'more note')} in the runs' summary.json.")
    return notes
