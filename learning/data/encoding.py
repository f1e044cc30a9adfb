"""Turn a table's features into numbers, by what its training rows hold."""

import json
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from windflower.core.arrays import Floats, Ints
from windflower.core.errors import UserError
from windflower.core.memory import require_memory
from windflower.core.table_layout import NO_VALUE
from windflower.core.tables import TextTable
from windflower.learning.data.columns import (
    InputColumn,
    doubt_from_name,
    folded,
    missing_words,
    read_columns,
    read_numbers,
)
from windflower.learning.data.features import (
    MAX_CATEGORIES,
    Feature,
    describe,
    findings,
    reasons,
)
from windflower.learning.data.parts import Part, numbers_by_value, tidy_samples
from windflower.learning.data.read_options import ReadOptions


def encode(train: Part, test: Part, options: ReadOptions) -> tuple[Part, Part]:
    """The training rows of a table, and test rows of the same table or another, as samples."""
    table = train.table
    assert table is not None
    columns, left_out = _candidates(train, options)
    features = _fit(table, columns, left_out, train.values, options)
    cells = [columns[each.column].cells for each in features]
    values = _values(table, features, cells)
    if test.table:
        other = values if test.table is table else _read_like(test, train, features)
        test = test._replace(values=other[test.values], table=None)
    notes = describe(train, features, left_out), *findings(train, features, cells), *train.notes
    return train._replace(values=values[train.values], notes=notes, table=None), test


def encode_alone(held: Part, options: ReadOptions, for_testing: bool, by_name: bool) -> Part:
    """A table that no other side sees. Its inputs follow from its header and the settings alone.

    `by_name` sorts the features, so that their order in the file does not matter either.
    """
    table = held.table
    assert table is not None
    columns, left_out = _candidates(held, options)
    _refuse_unsettled(table, columns, options)
    features = _fit(table, columns, left_out, held.values, options)
    names = {table.names[each.column].lower() for each in features}
    if by_name and len(names) == len(features):
        features.sort(key=lambda each: numbers_by_value(table.names[each.column].lower()))
    cells = [columns[each.column].cells for each in features]
    values, kept = _values(table, features, cells), np.ones(len(held.values), dtype=bool)
    notes = [describe(held, features, left_out)]
    notes += [] if for_testing else findings(held, features, cells)
    for numbers in cells if for_testing else ():
        if isinstance(numbers, np.ndarray):
            kept &= ~np.isnan(numbers[held.values])
    if not kept.any():
        raise table.error(None, "every row has a missing number; fill them in")
    if not kept.all():
        notes.append(
            f"{table.path.name}: test rows with a missing number are left out, since this side "
            f"has no training data to fill it from: {(~kept).sum():,}."
        )
    held = held.take(kept)
    return held._replace(values=values[held.values], notes=(*notes, *held.notes), table=None)


def _candidates(held: Part, options: ReadOptions) -> tuple[dict[int, InputColumn], dict[int, str]]:
    """The columns that neither the settings nor their names rule out; and the rest, with why."""
    table, labels = held.table, set(held.label_columns)
    assert table is not None
    left_out = {
        table.find(each, key): key
        for key, columns in (
            ("task.ignore_columns", options.ignore_columns),
            ("task.owner_column", filter(None, [options.owner_column])),
        )
        for each in columns
    }
    ignored = set(left_out)
    listed = list(_listed(table, options))
    if options.keep_columns == "all":
        names = enumerate(map(str.lower, table.names))
        kept = {at for at, name in names if name not in ("id", "index")} - labels - ignored
    else:
        kept = {table.find(each, "task.keep_columns") for each in options.keep_columns}
    kept.update(listed)
    for column in sorted(ignored & kept | (ignored | kept) & labels)[:1]:
        raise table.error(
            None,
            f"column '{table.names[column]}' has two roles; name it in only one of "
            "task.label_column, ignore_columns or owner_column, and keep_columns or categories",
        )
    for column, name in enumerate(table.names):
        if column not in {*labels, *kept, *ignored} and (doubt := doubt_from_name(name)):
            left_out[column] = doubt
    unread = {*labels, *left_out, *listed}
    columns = read_columns(table, [each for each in range(len(table.names)) if each not in unread])
    columns |= {each: InputColumn(folded(table.text([each]).to_series()), None) for each in listed}
    return {
        column: found._replace(doubt=None) if column in kept else found
        for column, found in sorted(columns.items())
    }, left_out


def _listed(table: TextTable, options: ReadOptions) -> dict[int, tuple[str, ...]]:
    return {
        table.find(name, "task.categories"): tuple(
            folded(pl.Series(each)).unique(maintain_order=True)
        )
        for name, each in options.categories
    }


def _refuse_unsettled(
    table: TextTable, columns: dict[int, InputColumn], options: ReadOptions
) -> None:
    """What one file's cells suggest, another's may not."""
    listed = _listed(table, options)
    for column, (cells, doubt) in columns.items():
        name = table.names[column]
        if doubt:
            problem = f"looks like {doubt}; add it to task.ignore_columns or task.keep_columns"
        elif isinstance(cells, np.ndarray):
            if not np.isnan(cells).all():
                continue
            problem = "is empty; fill it in, or add it to task.ignore_columns"
        elif column in listed:
            continue
        else:
            seen = json.dumps(
                sorted(set(cells) - set(missing_words(cells)))[:MAX_CATEGORIES], ensure_ascii=False
            )
            problem = (
                "holds text; add it to task.ignore_columns, or list every side's values, as in "
                f"task.categories.{json.dumps(name.replace('.', '_'), ensure_ascii=False)} = {seen}"
            )
        raise table.error(
            None, f"all sides must read their files alike, and column '{name}' {problem}"
        )


def _fit(
    table: TextTable,
    columns: dict[int, InputColumn],
    left_out: dict[int, str],
    rows: Ints,
    options: ReadOptions,
) -> list[Feature]:
    """The features, as the training `rows` define them. The other columns join `left_out`."""
    features, listed = [], _listed(table, options)
    for column, (cells, doubt) in columns.items():
        if doubt:
            left_out[column] = doubt
        elif column in listed:
            features.append(Feature(column, categories=listed[column], listed=True))
        elif isinstance(cells, pl.Series) and (categories := _commonest(cells.gather(rows))):
            features.append(Feature(column, categories=categories))
        elif isinstance(cells, np.ndarray) and not np.isnan(numbers := cells[rows]).all():
            # A value that occurs keeps whole numbers whole.
            features.append(Feature(column, float(np.nanquantile(numbers, 0.5, method="lower"))))
        else:
            left_out[column] = "empty"
    if not features:
        causes = f" (left out: {reasons(table, left_out)})" if left_out else ""
        raise table.error(
            None, f"no column is a feature{causes}; add some, or name them in task.keep_columns"
        )
    return features


def _commonest(cells: pl.Series) -> tuple[str, ...]:
    counts = cells.filter(~cells.is_in(missing_words(cells))).alias("text").value_counts()
    counts = counts.sort("count", "text", descending=[True, False])
    return tuple(sorted(counts["text"][:MAX_CATEGORIES]))


def _read_like(test: Part, train: Part, features: list[Feature]) -> NDArray[np.generic]:
    """Another table's values. Columns are matched by name, or else by their order."""
    table, first = test.table, train.table
    assert table is not None and first is not None
    key = f"{table.key}: {table.path} must have the training table's features"
    if table.layout.names and first.layout.names and table.names != first.names:
        places = [table.find(first.names[each.column], key) for each in features]
    elif len(table.names) == len(first.names):
        ours, theirs = (
            [column for column in range(len(table.names)) if column not in each.label_columns]
            for each in (train, test)
        )
        places = [theirs[ours.index(each.column)] for each in features]
    else:
        raise UserError(f"{key}, but has {len(table.names)} columns for {len(first.names)}")
    features = [each._replace(column=at) for each, at in zip(features, places, strict=True)]
    numeric = [each.column for each in features if not each.categories]
    numbers = iter(read_numbers(table, numeric).T if numeric else ())
    cells = [
        folded(table.text([each.column]).to_series()) if each.categories else next(numbers)
        for each in features
    ]
    return _values(table, features, cells)


def _values(
    table: TextTable, features: list[Feature], cells: Sequence[Floats | pl.Series]
) -> NDArray[np.generic]:
    """`[rows, inputs]`. A missing or unknown category sets none of its column's inputs."""
    count = sum(len(each.categories) or 1 for each in features)
    remedy = "use fewer rows, or add columns with many categories to task.ignore_columns"
    require_memory(15 * len(table) * count, f"{table.key}: {table.path}", remedy)
    inputs = []
    for feature, each in zip(features, cells, strict=True):
        name = table.names[feature.column]
        if isinstance(each, np.ndarray):
            for row in np.flatnonzero(abs(each) > np.finfo(np.float32).max)[:1].tolist():
                raise table.error(row, f"'{name}' is infinite; correct or empty it")
            inputs.append(np.where(np.isnan(each), feature.fill, each).astype(np.float32))
            continue
        unknown = ~each.is_in([*NO_VALUE, *feature.categories])
        for row in unknown.arg_true()[: int(feature.listed)]:
            raise table.error(
                row, f"'{each[row]}' in column '{name}' is not in task.categories; add it there"
            )
        inputs += [(each == category).to_numpy() for category in feature.categories]
    return tidy_samples(np.array(inputs, dtype=np.float32).T, f"{table.key}: {table.path}")
