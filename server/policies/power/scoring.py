"""How well a power control does with every device on air, on draws of its own."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from windflower.core.errors import UserError
from windflower.core.threads import one_blas_thread
from windflower.radio.observation import Observation
from windflower.server.policies.base import first_state
from windflower.server.policies.power.draws import bare_setup, draw_conditions
from windflower.server.policies.registry import build_policies
from windflower.server.policies.rules import power_rules
from windflower.server.policies.view import RoundView
from windflower.server.scenario.settings import Scenario

DRAWS = 1000


class PowerScore(NamedTuple):
    """Shares are of all links. Means are over those on air, and NaN if there are none."""

    efficiency_bit_per_j: float
    """Payload over transmit energy, as in Yuan et al., (12); 0 for an upload that is cut short."""
    per: float
    transmit_s: float
    transmit_j: float
    within_limits: float
    """The share that meet the limits on errors and time."""
    on_air: float
    """The share that the power control does not keep silent."""


def score_power_control(scenario: Scenario, draws: int = DRAWS) -> PowerScore:
    """Score the scenario's `policy.power`. The draws depend on its network alone, not its seed.

    Training never sees them, unless they come from its own channel file.
    """
    network = scenario.network
    if draws < 1:
        raise UserError(f"draws: should be 1 or more, not {draws}")
    if scenario.link.access != "spatial":
        raise UserError("link.access: power control is scored on 'spatial' links only")
    power = build_policies(scenario).power
    if power.oracle:
        raise UserError("policy.power: an oracle sees one run's future, so draws cannot score it")
    setup = bare_setup(scenario)
    rules = power_rules(setup, power, first_state("power", power, setup))._replace(seed=0)
    link, asked, transfers = setup.link, np.arange(rules.seats), []
    with one_blas_thread():
        for number, draw in enumerate(draw_conditions(network, draws, "scoring", scenario.rounds)):
            view = RoundView(Observation.fresh(setup.system, number + 1, draw.channel), rules)
            transfers.append(view.quote(asked).transfer)
    _, sinr, per, transmit_s, transmit_j = map(np.concatenate, zip(*transfers, strict=True))
    efficiency = link.bits * ~link.cut_short(sinr) / transmit_j
    means = (
        each.mean() if len(sinr) else np.nan for each in (efficiency, per, transmit_s, transmit_j)
    )
    shares = (count / (draws * len(asked)) for count in (link.within_limits(sinr).sum(), len(sinr)))
    return PowerScore._make(map(float, (*means, *shares)))


SCORE_COLUMNS = ("Efficiency, bit/J", "PER", "Time, s", "Energy, J", "Within limits", "On air")


def score_table(
    labels: tuple[str, ...], rows: Iterable[tuple[tuple[object, ...], PowerScore]]
) -> str:
    """Aligned Markdown: each row's `labels`, then its score."""
    formats = (".3g", ".4f", ".3f", ".3g", ".1%", ".1%")
    cells = [[*labels, *SCORE_COLUMNS]]
    cells += [[*map(str, names), *map(format, score, formats)] for names, score in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
