"""Every figure that `windflower reproduce` knows.

To add one, put its sweep's definition in sweeps/, and its entry in `FIGURES`.
"""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from windflower.figures import panels
from windflower.figures.panels import Panel, accuracy, against, spending
from windflower.reports.measures import ACCURACY, DELIVERED, ENERGY, SCHEDULED, TIME, Measure
from windflower.server.scenario.files import to_toml


@dataclass(frozen=True)
class Experiment:
    """One sweep, and what is drawn and tabulated from it."""

    name: str
    """The stem of its definition, whose first line is its title."""
    panels: Sequence[Panel]
    measures: Sequence[Measure]
    quick: Mapping[str, Any]
    """The dotted keys that `--quick` changes."""
    baseline: str | None = None
    """What the others are compared with, as for `windflower report`."""

    @property
    def title(self) -> str:
        return self.definition(quick=False).partition("\n")[0].removeprefix("# ")

    @property
    def shrinkage(self) -> str:
        changes = ", ".join(f"{key} = {value}" for key, value in self.quick.items())
        return f"Quick run, smaller than the paper's: {changes}."

    def definition(self, quick: bool) -> str:
        text = (Path(__file__).parent / "sweeps" / f"{self.name}.toml").read_text(encoding="utf-8")
        if not quick:
            return text
        root = tomllib.loads(text)
        for dotted, value in self.quick.items():
            *parents, key = dotted.split(".")
            table = root
            for parent in parents:
                table = table.setdefault(parent, {})
            table[key] = value
        return f"# {self.title}\n# {self.shrinkage}\n{to_toml(root)}"


_THRESHOLD, _ARRIVALS = "link.sinr_threshold_db", "energy.arrival_rate_hz"


def _scheduling(name: str, key: str, baseline: str) -> list[Experiment]:
    return [Experiment(name, [against(key, SCHEDULED)], [SCHEDULED], {"sweep.seeds": 5}, baseline)]


def _digits(name: str, baseline: str | None = None) -> list[Experiment]:
    measures = [ACCURACY, panels.MEAN_ACCURACY, panels.SETTLING, DELIVERED]
    quick = {"sweep.seeds": 3, "task.dataset": "mnist-5k"}
    return [Experiment(name, [accuracy], measures, quick, baseline)]


def _links(name: str, key: str) -> Experiment:
    measures = [panels.EFFICIENCY, panels.ERROR_RATE]
    charts = [against(key, measure) for measure in measures]
    return Experiment(name, charts, measures, {"sweep.seeds": 10}, "PDGNet")


def _radio(
    name: str, key: str, drawn: list[Measure], seeds: int, baseline: str | None = None
) -> Experiment:
    charts = [against(key, measure) for measure in drawn]
    return Experiment(name, charts, [*drawn, DELIVERED], {"sweep.seeds": seeds}, baseline)


def _cifar(name: str, energy: str, baseline: str) -> list[Experiment]:
    measures = [ACCURACY, panels.MEAN_ACCURACY, panels.UNSTEADINESS, DELIVERED]
    measures += [ENERGY, panels.TRANSMITTING, TIME]
    quick = {"sweep.seeds": 3, "rounds": 10, "task.dataset": "mnist-5k", "task.evaluate_every": 2}
    return [Experiment(name, [accuracy, partial(spending, energy)], measures, quick, baseline)]


FIGURES: dict[str, list[Experiment]] = {
    "hamdi-2": _scheduling("hamdi-2", _THRESHOLD, "Round robin"),
    "hamdi-3": _scheduling("hamdi-3", _ARRIVALS, "Round robin"),
    "hamdi-4": _digits("hamdi-4"),
    "hamdi-5": _digits("hamdi-5"),
    "hamdi-6": _digits("hamdi-6"),
    "hamdi-7": _digits("hamdi-7"),
    "hamdi-8": _scheduling("hamdi-8", _THRESHOLD, "Random"),
    "hamdi-9": _scheduling("hamdi-9", _ARRIVALS, "Random"),
    "hamdi-10": _digits("hamdi-10", "Random"),
    "hamdi-11": _digits("hamdi-11", "Random"),
    "yuan-2": [
        _links("yuan-2-interference", "network.interference_factor"),
        _links("yuan-2-devices", "network.devices"),
    ],
    "yuan-3": _cifar("yuan-3", "transmit_j", "PDGNet"),
    "yuan-4": _cifar("yuan-4", "energy_j", "Sample+PDG"),
    "yuan-5": _cifar("yuan-5", "energy_j", "Sample+PDG"),
    "chen-ofdma": [
        Experiment(
            "chen",
            [accuracy],
            [ACCURACY, panels.MEAN_ACCURACY, DELIVERED],
            {"sweep.seeds": 2, "rounds": 20, "task.dataset": "mnist-5k"},
            "Matching",
        )
    ],
    "yang-fdma": [
        _radio("yang-time", "link.power_max_w", [panels.ROUND_S], 3, "FDMA"),
        _radio("yang-energy", "round_period_s", [panels.ROUND_MJ], 3, "FDMA"),
    ],
    "tran-tdma": [_radio("tran", "policy.allocation.time_price_w", panels.PHASES, 1)],
    "zhu-4": [_radio("zhu-4", "policy.power.truncation_ratio", [panels.RECEIVED_SNR], 1)],
    "zhu-7": [
        Experiment(
            "zhu-7",
            [against("policy.per_round", ACCURACY)],
            [ACCURACY],
            {"sweep.seeds": 1, "rounds": 10, "task.dataset": "mnist-5k"},
            "Two shards, no noise",
        )
    ],
    "zhu-latency": [_radio("zhu-latency", "network.devices", [panels.ROUND_S], 2, "Over the air")],
}
