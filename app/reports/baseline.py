"""Which group each other group is measured against."""

from collections.abc import Mapping
from typing import Any

from windflower.core.errors import UserError
from windflower.core.settings import suggest
from windflower.reports.groups import Gathered, Group
from windflower.reports.labels import Labels, describe, is_number, is_written, shown


def choose_baseline(gathered: Gathered, wanted: str | Mapping[str, Any] | None) -> Labels:
    """The values that mark a baseline. By default, the first value of the first non-numeric key.

    `wanted` is a value, or `KEY=VALUE`, or several of these with commas between. If it marks
    one group alone, everyone is compared with that group, so it is named by all of its keys.
    """
    keys, groups = gathered.varying, gathered.groups
    if wanted is None:
        named = [key for key in keys if not all(is_number(g.labels[key]) for g in groups)]
        baseline = {key: groups[0].labels[key] for key in (named or keys)[:1]}
    else:
        baseline = dict(_only_match(groups, part.strip()) for part in _parts(groups, wanted))
    marked = [group for group in groups if baseline.items() <= group.labels.items()]
    if not marked:
        raise UserError(f"baseline: no finished run has {describe(baseline)}; choose another")
    lone = {key: label for key, label in marked[0].labels.items() if key not in gathered.fixed}
    return lone if len(marked) == 1 and baseline else baseline


def pairs(groups: list[Group], baseline: Labels) -> list[tuple[Group, Group]]:
    """Each group with the baseline that shares its other keys."""
    by_labels = {tuple(group.labels.values()): group for group in groups}
    found = ((g, by_labels.get(tuple((g.labels | baseline).values()))) for g in groups)
    return [(group, other) for group, other in found if other is not None and other is not group]


def _parts(groups: list[Group], wanted: str | Mapping[str, Any]) -> list[str]:
    if isinstance(wanted, Mapping):
        return [f"{key}={shown(value)}" for key, value in wanted.items()]
    return [wanted] if _matches(groups, wanted) else wanted.split(",")


def _matches(groups: list[Group], text: str) -> dict[str, Any]:
    return {
        key: value
        for group in groups
        for key, value in group.labels.items()
        for written in {text, text.removeprefix(f"{key}=")}
        if is_written(value, written)
    }


def _only_match(groups: list[Group], text: str) -> tuple[str, Any]:
    found = list(_matches(groups, text).items())
    if len(found) > 1:
        raise UserError(f"baseline: '{text}' belongs to several keys; write {found[0][0]}={text}")
    if not found:
        labels = [label for group in groups for label in group.labels.items()]
        known = {f"{key}={shown(value)}" if "=" in text else shown(value) for key, value in labels}
        remedy = suggest(text, known) if known else "the runs differ in nothing but their seeds"
        raise UserError(f"baseline: no run has '{text}'; {remedy}")
    return found[0]
