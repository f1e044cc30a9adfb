"""A Flower app's own metrics, and what its exchanges cost on air."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from windflower.core.errors import UserError
from windflower.reports.drawing import Chart, Curve, draw_by_round
from windflower.reports.page import Section
from windflower.reports.tables import Cell, Table
from windflower.server.flower.marks import AIR, SERVER

MAX_CHARTS = 9
_KINDS = {"round": int, "device": int, "phase": str, "name": str, "value": float, "status": str}
_PLACES = {"train": "in training", "evaluate": "on the devices", SERVER: "on the server"}


def read_metrics(folder: Path) -> dict[tuple[str, ...], pl.DataFrame]:
    """Each metric's rounds and values, by its phase and name."""
    return _query(folder, _curves).partition_by("phase", "name", as_dict=True)


def metrics_section(folder: Path) -> Section:
    costs = _query(folder, _costs)
    charts, rows = list[Chart](), list[tuple[Cell, ...]]()
    for (phase, name), curve in read_metrics(folder).items():
        source = "The strategy's aggregate" if curve["whole"].all() else "The arrivals' mean"
        source = "The server's evaluation" if phase == SERVER else source
        rows.append((name, phase, source, curve["value"][0], curve["value"][-1]))
        if len(charts) < MAX_CHARTS and name != "num-examples" and not name.endswith("]"):
            title = f"{name}, {_PLACES.get(phase, phase)}"
            rounds, values = curve["round"].to_numpy(), curve["value"].to_numpy()
            line = Curve("", rounds, values, np.full(len(values), np.nan))
            draw = partial(draw_by_round, curves=[line], label=name)
            data = {"Round": rounds, name: values}
            charts.append(Chart(f"metric-{len(charts) + 1}", title, f"{source}.", draw, data))
    header = ["Metric", "Phase", "Source", "First", "Last"]
    caption = "metrics.csv has every device's own values, also of replies that did not arrive."
    tables = [Table("metrics", "All metrics", caption, header, rows)] if rows else []
    if len(costs):
        header = ["Message", "Asked", "Arrived", "Down (bytes)", "Up (bytes)", "Energy (J)"]
        caption = "Mean sizes, and the energy of all devices for receiving, computing and sending."
        tables.append(Table("messages", "Messages on air", caption, header, costs.rows()))
    return Section("The app's metrics", charts, tables)


def _curves(rows: pl.LazyFrame) -> pl.LazyFrame:
    """The strategy's own value of a metric where it has one, and else the arrivals' mean."""
    whole, value = pl.col("device").is_null(), pl.col("value")
    return (
        rows.filter(whole | (pl.col("status") == "delivered"), value.is_finite())
        .filter(~pl.col("name").str.starts_with(AIR))
        .with_columns(whole=whole)
        .filter(pl.col("whole") == pl.col("whole").any().over("phase", "name"))
        .group_by("phase", "name", "round", maintain_order=True)
        .agg(value.mean(), pl.col("whole").all())
        .sort(pl.col("phase") != SERVER, "phase", "round", maintain_order=True)
    )


def _costs(rows: pl.LazyFrame) -> pl.LazyFrame:
    def of(name: str) -> pl.Expr:
        return pl.col("value").filter(pl.col("name") == AIR + name)

    arrived = (pl.col("name") == f"{AIR}energy_j") & (pl.col("status") == "delivered")
    return (
        rows.filter(pl.col("name").str.starts_with(AIR))
        .group_by("phase", maintain_order=True)
        .agg(
            asked=of("energy_j").count(),
            arrived=arrived.sum(),
            down=of("download_bytes").mean(),
            up=of("upload_bytes").mean(),
            energy=of("energy_j").sum(),
        )
    )


def _query(folder: Path, ask: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
    """A run without metrics.csv has no rows in it."""
    path, schema = folder / "metrics.csv", pl.Schema(_KINDS)
    if not path.exists() or not path.stat().st_size:
        return ask(pl.LazyFrame(schema=schema)).collect()
    try:
        rows = pl.scan_csv(path, glob=False, infer_schema=False, schema_overrides=schema)
        plain = pl.col(pl.String).str.replace(r"^'([=+@\t\r-])", "$1")  # undoes `as_text`
        return ask(rows.select(*_KINDS).with_columns(plain)).collect()
    except (OSError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{path} is damaged ({cause}); restore it, or move it away") from None
