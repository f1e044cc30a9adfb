"""How the scenario wants its data read and prepared."""

from typing import Literal, NamedTuple, Self

from windflower.learning.data.parts import plain_label
from windflower.learning.settings import Objective, TaskSettings


class ReadOptions(NamedTuple):
    """The `[task]` keys of these names, in a form that can key a cache."""

    objective: Objective = "classification"
    label_columns: tuple[int | str, ...] = ()
    owner_column: int | str | None = None
    ignore_columns: tuple[int | str, ...] = ()
    keep_columns: tuple[int | str, ...] | Literal["all"] = ()
    categories: tuple[tuple[str, tuple[str, ...]], ...] = ()
    classes: tuple[str, ...] = ()
    decimal: str | None = None
    image_size: tuple[int, ...] = ()
    pixels: str = "raw"
    sample_shape: tuple[int, ...] = ()
    training_labels: tuple[tuple[str, int], ...] = ()
    """No key: for a test table, the names and indices of the training table's labels."""

    @classmethod
    def of(cls, task: TaskSettings) -> Self:
        """The options that a task states."""
        labels = task.label_column
        return cls(
            task.objective,
            tuple(labels if isinstance(labels, list) else [] if labels is None else [labels]),
            task.owner_column,
            tuple(task.ignore_columns or ()),
            "all" if task.keep_columns == "all" else tuple(task.keep_columns or ()),
            tuple((name, tuple(map(str, each))) for name, each in (task.categories or {}).items()),
            tuple(plain_label(str(label)) for label in task.classes or ()),
            task.decimal,
            tuple(task.image_size or ()),
            task.pixels,
            tuple(task.sample_shape or ()),
        )
