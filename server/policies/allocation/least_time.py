"""The shortest round."""

import numpy as np

from windflower.core.arrays import Floats, Ints
from windflower.radio.access.base import Resources
from windflower.server.policies.allocation import planning
from windflower.server.policies.base import Allocation, State, require_cap
from windflower.server.policies.view import RoundView
from windflower.server.scenario.settings import Scenario
from windflower.server.solvers import fdma, tdma
from windflower.server.solvers.problem import Allotment


class LeastTime(Allocation):
    """The shortest round at full power and CPU speed, on `fdma` (Shi, Zhou and Niu) or `tdma`."""

    def check_fit(self, scenario: Scenario) -> None:
        planning.require_free_times(scenario)
        require_cap(scenario, "allocation")

    def allocate(self, view: RoundView, devices: Ints, state: State) -> Resources:
        links, cpus = planning.uplinks(view), planning.cpus(view)
        train_s, in_turn = cpus.cycles / cpus.max_hz, view.link.settings.access == "tdma"

        def fits(some: Ints) -> bool:
            own = links.of(some)
            if in_turn:
                return bool(np.isfinite(tdma.shortest_slots_s(own)).all())
            return bool(fdma.least_shares(own, own.longest_s).sum() <= 1)

        def shares(some: Ints) -> Floats | None:
            if in_turn:  # and the default order, the first one ready first, is the best
                return np.ones(len(some)) if fits(some) else None
            found = fdma.shortest_round(links.of(some), view.download(some)[0] + train_s[some])
            return found and found[1]

        def solve(some: Ints) -> Allotment | None:
            if (share := shares(some)) is None:
                return None
            own = links.of(some)
            power_w = own.power_max_w
            if own.fixed_rate:  # more would not be quicker
                power_w = share * own.density_for(own.least_sinr)
            upload_s = own.nats_per_hz / (share * own.rate(power_w / share)[0])
            return Allotment(share, power_w, cpus.max_hz[some], upload_s)

        return planning.serve(view, devices, fits, solve)
