"""Group the runs that differ only in their seed, and keep those that a user asks for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from windflower.core.errors import UserError
from windflower.core.settings import suggest
from windflower.reports.differences import tell_apart
from windflower.reports.digest import History, read_history
from windflower.reports.labels import (
    Labels,
    describe,
    find_key,
    is_number,
    is_written,
    owners_of,
    shown,
    with_options,
)
from windflower.reports.sources import Entry, find_runs
from windflower.results import Run
from windflower.server.record.folder import RunFolder
from windflower.server.scenario.ideal import is_ideal
from windflower.server.scenario.keys import plain
from windflower.server.scenario.settings import Scenario


@dataclass
class Group:
    labels: Labels
    """Its value of each key that tells the groups apart."""
    runs: dict[int, Run] = field(default_factory=dict)
    """By seed."""
    values: Labels = field(default_factory=dict)
    """As `labels`, but a method's own options are apart from its name."""
    others: Labels = field(default_factory=dict)
    """Keys that change along with those."""

    @cached_property
    def histories(self) -> dict[int, History]:
        """By seed; empty if the radio ran alone."""
        return {
            seed: read_history(run)
            for seed, run in self.runs.items()
            if run.summary["final_accuracy"] is not None
        }

    @property
    def oracle(self) -> bool:
        return any(run.summary["oracles"] for run in self.runs.values())

    @property
    def scenario(self) -> Scenario:
        """That of any one seed."""
        return next(iter(self.runs.values())).scenario

    @cached_property
    def ideal(self) -> bool:
        """Ideal FL has no real radio, so its energy and time are compared with nothing."""
        return is_ideal(self.scenario)

    def name(self, keys: Iterable[str] | None = None) -> str:
        """For a legend, from all of its keys or some."""
        name = describe(self.labels, keys)
        return f"{name} (oracle)".strip() if self.oracle and "oracle" not in name else name


class Gathered(NamedTuple):
    groups: list[Group]
    failures: list[Entry]
    order: dict[str, list[Any]]
    """Each key's labels before any filter, so that a label keeps its colour."""
    owners: dict[str, str]
    """See `owners_of`."""

    @property
    def keys(self) -> list[str]:
        return list(self.order)

    @property
    def method(self) -> str | None:
        """The key whose values share a chart: the first that has names, or else the first."""
        named = [key for key, labels in self.order.items() if not all(map(is_number, labels))]
        return next(iter([*named, *self.order]), None)

    @property
    def varying(self) -> list[str]:
        """The keys of which several values are left."""
        return [key for key in self.keys if len({each.labels[key] for each in self.groups}) > 1]

    @property
    def fixed(self) -> Labels:
        """The settings of which only one value is left."""
        others = {self.method, *self.varying}
        return {key: label for key, label in self.groups[0].labels.items() if key not in others}

    def look(self, group: Group, key: str | None) -> int:
        return self.order[key].index(group.labels[key]) if key else 0


def gather(folders: Sequence[Path], where: Mapping[str, Any] | None = None) -> Gathered:
    """Runs of one sweep keep its labels; other runs are told apart by their scenarios."""
    found, sweep = find_runs(folders)
    runs = {each.folder: Run(each.folder) for each in found if RunFolder(each.folder).finished}
    if not runs:
        raise UserError(f"no run has finished; {found[0].folder}: {found[0].cause}")
    entries, others = sweep or [], {}
    if sweep is None:
        cases = [entry.values.get("case") for entry in found if entry.folder in runs]
        telling, along = tell_apart(list(runs.values()), cases)
        labelled = zip(runs.values(), telling, strict=True)
        entries = [Entry(run.path, values, run.scenario.seed) for run, values in labelled]
        others = dict(zip(runs, along, strict=True))
    owners = owners_of([entry.values for entry in entries], crossed=sweep is not None)
    labels = [with_options(entry.values, owners) for entry in entries]
    order = {key: list(dict.fromkeys(each[key] for each in labels)) for key in labels[0]}
    kept = _matching(entries, labels, others, where or {})
    groups: dict[tuple[Any, ...], Group] = {}
    for entry, own in kept:
        if entry.folder in runs and entry.seed is not None:
            group = Group(own, {}, entry.values, others.get(entry.folder, {}))
            groups.setdefault(tuple(own.values()), group).runs[entry.seed] = runs[entry.folder]
    if not groups:
        raise UserError("where: no finished run has all of these values; ask for fewer")
    dropped = {entry.folder for entry in entries} - {entry.folder for entry, _ in kept}
    failures = [each for each in found if each.folder not in runs and each.folder not in dropped]
    return Gathered(list(groups.values()), failures, order, owners)


def _matching(
    entries: list[Entry], labels: list[Labels], others: dict[Path, Labels], where: Mapping[str, Any]
) -> list[tuple[Entry, Labels]]:
    """A method stays if the key is an option that it does not have."""
    rows = [others.get(each.folder, {}) | each.values | {"seed": each.seed} for each in entries]
    kept = set(range(len(rows)))
    for written, wanted in where.items():
        key, wanted = find_key(written, rows[0], "where"), plain(wanted)
        known = [{row[key], own.get(key, row[key])} for row, own in zip(rows, labels, strict=True)]
        values = set().union(*known) - {None}
        chosen: set[Any] = {None}
        for whole in map(shown, wanted if isinstance(wanted, list) else [wanted]):
            has_commas = any(is_written(value, whole) for value in values)
            for text in [whole] if has_commas else map(str.strip, whole.split(",")):
                if not (matches := {value for value in values if is_written(value, text)}):
                    remedy = suggest(text, sorted(map(shown, values)))
                    raise UserError(f"where: no run has {key} = {text}; {remedy}")
                chosen |= matches
        kept = {index for index in kept if known[index] & chosen}
    return [(entries[index], labels[index]) for index in sorted(kept)]
