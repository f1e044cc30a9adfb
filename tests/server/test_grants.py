"""What a power control can change, and what a run asks of its traces."""

from operator import attrgetter

import numpy as np
import pytest

from windflower import Resources, UserError, load_scenario
from windflower.server.round.federation import Federation

SMALL = {"network.devices": 2, "link.model_bits": 250_000, "task.samples_per_device": 9}
FDMA = SMALL | {"rounds": 1, "link.access": "fdma"}


@pytest.mark.parametrize(
    ("access", "path"),
    [
        ("fdma", "link.bandwidth_hz"),
        ("fdma", "link.required_sinr"),
        ("fdma", "access.block"),
        ("ofdma", "access.block"),
        ("noma", "channel.order"),
    ],
)
def test_a_power_control_cannot_write_to_the_allocation(radio, access, path):
    def power(view, devices, state):
        attrgetter(path)(view)[:] *= 2
        return np.full(len(devices), 0.1)

    with pytest.raises((UserError, ValueError), match="read-only"):
        radio(FDMA | {"link.access": access, "policy.power": power}, {})


def test_resources_from_a_power_control_keep_the_allocation(radio):
    changes = FDMA | {"policy.allocation": lambda view, devices, state: Resources(1e6 + devices)}
    changes["policy.power"] = lambda view, devices, state: Resources(power_w=np.full(2, 0.1))
    assert list(radio(changes, {}).devices.bandwidth_hz) == [1e6, 1e6 + 1]
    changes["policy.power"] = lambda view, devices, state: Resources(1e3, power_w=0.1)
    with pytest.raises(UserError, match=r"bandwidth_hz; use policy\.allocation"):
        radio(changes, {})


def test_a_measured_rate_of_zero_silences_a_device_at_any_power(radio, tmp_path):
    (file := tmp_path / "rates.csv").write_text("time_s,a,b\n0,0,1000000\n")
    changes = {"link.access": "measured", "link.rate_file": str(file), "policy.power": "max"}
    run = radio(SMALL | changes | {"rounds": 1, "downlink.receive_power_w": 0}, {})
    assert list(run.devices.status) == ["silenced", "delivered"]
    assert run.rounds.elapsed_s[0] == pytest.approx(0.5 + run.devices.compute_s[1])


@pytest.mark.parametrize(
    ("key", "header", "row"),
    [
        ("mobility.trace_file", "time_s,device,x_m,y_m", "{0},0,50,{0}\n{0},1,60,{0}"),
        ("energy.harvest_file", "time_s,power_w", "{0},0.1"),
    ],
)
def test_a_trace_need_only_last_until_max_s(radio, tmp_path, key, header, row):
    (file := tmp_path / "trace.csv").write_text("\n".join([header, *map(row.format, range(31))]))
    changes = SMALL | {key: str(file), "rounds": 1000, "round_period_s": 1}
    assert len(radio(changes | {"timing.max_s": 10}, {}).rounds) == 10
    with pytest.raises(UserError, match="too short"):
        radio(changes | {"timing.max_s": 100}, {})


def test_a_price_at_ones_own_powers_is_for_an_equal_split():
    view = Federation(load_scenario({}, FDMA | {"task.model": "none"})).observe()
    power_w = np.array([0.01, 0.1])
    sent = view.price(np.arange(2), power_w).transfer
    rate_bps = 50e6 * np.log2(1 + 2 * view.channel.gain * power_w)
    np.testing.assert_allclose(sent.transmit_s, 250_000 / rate_bps)
