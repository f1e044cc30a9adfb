"""Splits in which the data decides each device's size. Each returns positions for every device."""

from typing import NamedTuple

import numpy as np

from windflower.core import plugins
from windflower.core.arrays import Ints
from windflower.core.errors import UserError
from windflower.learning.settings import TaskSettings


class Pool(NamedTuple):
    """The samples that are shared out."""

    labels: Ints
    owners: Ints | None


_DIRICHLET_TRIES = 100


def pools(shuffled: Ints, groups: Ints) -> list[Ints]:
    """The positions of each group's samples, in the shuffled order."""
    ordered = shuffled[np.argsort(groups[shuffled], kind="stable")]
    return np.split(ordered, np.cumsum(np.bincount(groups[shuffled]))[:-1])


def shards(task: TaskSettings, data: Pool, devices: int, rng: np.random.Generator) -> list[Ints]:
    """McMahan et al., 2017: sort by label, cut into equal shards, and deal them out."""
    ordered = np.concatenate(pools(rng.permutation(len(data.labels)), data.labels))
    cut = np.array_split(ordered, devices * task.shards_per_device)
    hands = rng.permutation(len(cut)).reshape(devices, -1)
    return [np.concatenate([cut[shard] for shard in hand]) for hand in hands]


def dirichlet_by_class(
    task: TaskSettings, data: Pool, devices: int, rng: np.random.Generator
) -> list[Ints]:
    """Each class is shared among the devices by one Dirichlet draw, until none is left empty."""
    classes = pools(rng.permutation(len(data.labels)), data.labels)
    sizes = np.array([len(pool) for pool in classes])
    for _ in range(_DIRICHLET_TRIES):
        shares = rng.dirichlet(np.full(devices, task.dirichlet_alpha), len(classes))
        ends = np.rint(shares.cumsum(axis=1) * sizes[:, None]).astype(np.int64)
        if np.diff(ends, prepend=0).any(axis=0).all():
            parts = [np.split(pool, end[:-1]) for pool, end in zip(classes, ends, strict=True)]
            return [np.concatenate(own) for own in zip(*parts, strict=True)]
    raise UserError(
        f"task.dirichlet_alpha: {task.dirichlet_alpha:g} leaves some of the {devices} devices "
        "with no data; raise it, use fewer devices, or set task.split = 'dirichlet'"
    )


def by_owner(task: TaskSettings, data: Pool, devices: int, rng: np.random.Generator) -> list[Ints]:
    if data.owners is None:
        raise UserError(
            f"task.split: 'by-owner' needs each sample's owner, and {task.dataset} names none; "
            "set task.owner_column for a table, or add an array 'owner' beside x and y"
        )
    if len(owned := pools(np.arange(len(data.owners)), data.owners)) != devices:
        raise UserError(
            f"task.split: the training data has {len(owned)} owners, for {devices} devices; "
            f"set network.devices = {len(owned)}"
        )
    return owned


def plugged_in(
    task: TaskSettings, data: Pool, devices: int, rng: np.random.Generator
) -> list[Ints]:
    function, count = plugins.load(task.split, "task.split", {}), len(data.labels)
    with plugins.blame_plugins():
        parts = [np.asarray(part) for part in function(data.labels.copy(), devices, rng)]
    whole = all(part.ndim == 1 and (part.dtype.kind in "iu" or not len(part)) for part in parts)
    if len(parts) != devices or not whole:
        raise UserError(
            f"task.split: return a list of sample numbers for each of {devices} devices"
        )
    used = np.concatenate(parts)
    if len(np.unique(used)) < len(used) or ((used < 0) | (used >= count)).any():
        raise UserError(f"task.split: use each sample from 0 to {count - 1} once at most")
    return [part.astype(np.int64) for part in parts]


PARTITIONS = {"shards": shards, "dirichlet-by-class": dirichlet_by_class, "by-owner": by_owner}
