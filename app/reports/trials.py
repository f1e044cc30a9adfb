"""What a sweep's tuning tried, and what it chose."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from windflower.reports.labels import Trial, describe, is_number, shown
from windflower.reports.numbers import count, headings
from windflower.reports.page import Section
from windflower.reports.tables import Cell, Exact, Table


def tuning_section(manifest: Mapping[str, Any]) -> Iterator[Section]:
    """From a sweep.json; nothing if that sweep was not tuned."""
    if tuning := manifest.get("tuning"):
        trials, target = [Trial(**each) for each in tuning["trials"]], manifest["target"]
        goal = "the best validation accuracy at the end"
        if target:
            goal = f"the least joules times seconds to {100 * target:g}% validation accuracy"
        seeds = f"{count(len(tuning['seeds']), 'seed')} from {tuning['seeds'][0]}"
        method = f"Keys were searched in turn for {goal}, on {seeds}, which no result uses."
        chosen: dict[str, dict[str, Any]] = {trial.name: {} for trial in trials}
        for trial in trials:
            chosen[trial.name] |= {trial.key: trial.value} if trial.chosen else {}
        yield Section("Tuning", tables=[chosen_table(chosen, method), trials_table(trials)])


def chosen_table(chosen: Mapping[str, Mapping[str, Any]], caption: str) -> Table:
    """A column for each key that several rows have, and one for all the others."""
    keys = [key for values in chosen.values() for key in values]
    shared = [key for key in dict.fromkeys(keys) if keys.count(key) >= min(2, len(chosen))]
    rows = [
        [
            name,
            *(shown(values.get(key, "")) for key in shared),
            describe(dict(values), (key for key in values if key not in shared)),
        ]
        for name, values in chosen.items()
    ]
    words = headings(shared) | ({} if any(row[-1] for row in rows) else {"Others": None})
    header = ["Runs", *shared, "Others"]
    return Table("tuned", "Values chosen", caption, header, rows, headings=words)


def trials_table(trials: Sequence[Trial]) -> Table:
    header = ["Runs", "Key", "Value", "Chosen", "Validation accuracy (%)", "Seeds that missed"]
    header += ["Energy (J)", "Time (s)", "Why it failed"]
    rows: list[list[Cell]] = []
    for each in trials:
        value = Exact(each.value) if is_number(each.value) else shown(each.value)
        scores = each.accuracy and 100 * each.accuracy, each.missed, each.energy_j, each.elapsed_s
        rows.append([each.name, each.key, value, "yes" * each.chosen, *scores, each.error or ""])
    empty = {name: None for at, name in enumerate(header) if not any(row[at] for row in rows)}
    caption = (
        "Means over the tuning seeds. With a target, a run ends when it gets there, and costs are "
        "geometric means in which a run that misses counts three times all that it spent."
    )
    title = "Every value tried"
    return Table("trials", title, caption, header, rows, folded=True, headings=empty, keys=3)
