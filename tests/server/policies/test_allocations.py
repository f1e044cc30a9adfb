"""The built-in allocations, as the emulator prices them."""

import itertools

import numpy as np
import pytest

import windflower
from windflower import Resources

CELL = {
    "rounds": 4,
    "network.devices": 6,
    "network.antennas": 4,
    "network.bandwidth_hz": 5e6,
    "link.model_bits": 1e6,
    "link.circuit_power_w": 0.05,
    "link.power_min_w": 1e-3,
    "downlink.enabled": True,
    "downlink.power_w": 0.5,
    "compute.cycles_per_sample": 1e5,
    "compute.cpu_min_hz": 1e8,
    "energy.round_limit_j": "none",
    "task.size_sigma": 0.3,
    "policy.scheduler": "usem",
    "policy.per_round": "none",
}
LINKS = {
    "rate": {},
    "margin": {"link.margin_db": 3},
    "pilots": {"network.pilot_power_w": 0.01},
    "threshold": {"link.sinr_threshold_db": 3},
    "stations": {"network.base_stations": 4},
}


@pytest.fixture
def plans(play):
    def plans(access, name, changes=None, **options):
        own = {"link.access": access, "policy.allocation": {"name": name, **options}}
        return play(CELL | own | (changes or {}), "pagnn-cifar")

    return plans


def kept_limits(plan, quote, deadline_s):
    link = quote.link
    return (
        len(quote.devices) == len(plan.devices)
        and (quote.transfer.sinr >= link.target_sinr * (1 - 1e-9)).all()
        and plan.view.within_limits(quote).all()
        and quote.end_s.max() <= deadline_s * (1 + 1e-9)
    )


def neighbours(plan, count=40):
    """Quotes for the same devices with slightly other bands, powers and frequencies."""
    rng, quote = np.random.default_rng(plan.round), plan.quote
    given = quote.link.bandwidth_hz, quote.transfer.power_w, plan.computing.cpu_hz[plan.devices]
    for _ in range(count):
        moved = rng.normal(0, 0.03, (3, len(plan.devices))) * (
            rng.random((3, len(plan.devices))) < 0.2
        )
        band_hz, power_w, cpu_hz = np.broadcast_arrays(*given) * np.exp(moved)
        band_hz = band_hz if quote.access.divides == "bandwidth_hz" else None
        yield plan.view.quote(plan.devices, None, Resources(band_hz, None, cpu_hz, None, power_w))


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("access", ["fdma", "tdma"])
def test_least_energy_ends_by_its_deadline_within_the_limits(plans, access, link):
    for plan in plans(access, "least-energy", LINKS[link], deadline_s=2.5):
        assert len(plan.devices) >= 2 and kept_limits(plan, plan.quote, 2.5)
        if access == "fdma" and link != "margin":
            assert plan.quote.end_s.max() == pytest.approx(2.5)


@pytest.mark.parametrize("link", ["rate", "pilots", "threshold", "stations"])
def test_no_nearby_bands_cost_less_or_end_sooner(plans, link):
    compared = 0
    for plan in plans("fdma", "least-energy", LINKS[link], deadline_s=2.5):
        for other in (q for q in neighbours(plan) if kept_limits(plan, q, 2.5)):
            assert other.energy_j.sum() >= plan.quote.energy_j.sum() * (1 - 1e-9)
            compared += 1
    for plan in plans("fdma", "least-time", LINKS[link]):
        assert kept_limits(plan, plan.quote, np.inf)
        for other in (q for q in neighbours(plan) if kept_limits(plan, q, np.inf)):
            assert other.end_s.max() >= plan.quote.end_s.max() * (1 - 1e-9)
            compared += 1
    assert compared > 10


def test_no_order_of_slots_ends_sooner(plans):
    plan = next(plans("tdma", "least-time", {"network.devices": 4, "task.size_sigma": 1}))
    ends_s = [
        plan.view.quote(plan.devices, None, Resources(None, order, 2e9, None, 0.1)).end_s.max()
        for order in itertools.permutations(range(len(plan.devices)))
    ]
    assert plan.quote.end_s.max() == pytest.approx(min(ends_s)) != max(ends_s)


@pytest.mark.parametrize("access", ["fdma", "tdma"])
def test_when_not_all_fit_they_take_turns_and_none_is_left_out_for_nothing(plans, access):
    changes = {"network.positions_m": [[120, 0]] * 6, "network.fading": "none", "rounds": 6}
    changes["link.model_bits"] = 3e6 if access == "fdma" else 1e6
    served = []
    for plan in plans(access, "least-energy", changes, deadline_s=0.45):
        assert 1 < len(plan.devices) < 6 and kept_limits(plan, plan.quote, 0.45)
        for other in plan.silenced:
            assert len(plan.view.quote([*plan.devices, other]).devices) <= len(plan.devices)
        served += plan.devices.tolist()
    assert np.bincount(served, minlength=6).min() >= 2


def test_a_deadline_that_nobody_can_meet_silences_all(plans):
    for access in "fdma", "tdma":
        assert len(next(plans(access, "least-energy", deadline_s=1e-3)).silenced) == 6


@pytest.mark.parametrize("link", ["rate", "margin", "pilots", "threshold"])
def test_matching_delivers_the_most_samples_of_all_deals(plans, link):
    changes = LINKS[link] | {"link.blocks": 3, "network.devices": 4, "downlink.enabled": False}
    changes |= {"policy.scheduler": "matching", "link.block_interference_w": [0, 2e-14, 6e-14]}
    for plan in plans("ofdma", "matching", changes | {"rounds": 2}):

        def samples(quote, view=plan.view):
            kept = quote.transfer.sinr >= quote.link.target_sinr * (1 - 1e-9)
            return view.fleet.samples[quote.devices] @ ((1 - quote.transfer.per) * kept)

        deals = itertools.permutations([0, 1, 2, -1])
        quotes = [plan.view.quote(range(4), None, Resources(block=d, power_w=0.1)) for d in deals]
        assert samples(plan.quote) == pytest.approx(max(map(samples, quotes)))
        assert kept_limits(plan, plan.quote, np.inf)


def test_matching_lowers_the_power_to_the_energy_limit_and_counts_the_download(plans):
    changes = {"energy.round_limit_j": 0.025, "downlink.receive_power_w": 0.01, "rounds": 10}
    lowered = 0
    for plan in plans("ofdma", "matching", changes | {"compute.deadline_s": 1}, deadline_s=1.8):
        assert kept_limits(plan, plan.quote, 1.8)
        below = plan.quote.transfer.power_w < 0.1
        assert plan.quote.energy_j[below] == pytest.approx(0.025, rel=0.02)
        lowered += below.sum()
    assert lowered


def test_the_matching_scheduler_keeps_the_cap_and_lets_equal_devices_take_turns(plans):
    changes = {"network.positions_m": [[50, 0]] * 6, "network.fading": "none", "rounds": 3}
    changes |= {"task.size_sigma": 0, "policy.scheduler": "matching", "policy.per_round": 2}
    served = [plan.devices for plan in plans("ofdma", "matching", changes)]
    assert sorted(np.concatenate(served)) == list(range(6))


@pytest.mark.parametrize("link", ["rate", "pilots", "stations"])
def test_the_whole_band_is_used_on_the_best_deal_of_blocks(plans, link):
    changes = LINKS[link] | {"link.blocks": 5, "policy.per_round": 3, "policy.power": "max"}
    for plan in plans("ofdma", "whole-band", changes | {"policy.scheduler": "random"}):
        quote, view = plan.quote, plan.view
        assert quote.link.bandwidth_hz.sum() == pytest.approx(5e6)
        rates = np.log1p(0.1 * view.access.block_gain(view.channel)[plan.devices])
        deals = [rates[range(3), deal].sum() for deal in itertools.permutations(range(5), 3)]
        assert rates[range(3), quote.access.block[plan.devices]].sum() == pytest.approx(max(deals))
        narrow = view.quote(plan.devices, None, Resources(block=quote.access.block[plan.devices]))
        assert quote.transfer.transmit_s.max() < narrow.transfer.transmit_s.max()


def test_the_presets_meet_their_authors_code(play):
    at = {"network.positions_m": [[d, 0] for d in range(100, 501, 50)]}
    chen = next(play(at, "chen-ofdma"))
    samples = chen.view.fleet.samples[chen.devices]
    assert samples @ (1 - chen.quote.transfer.per) == pytest.approx(1480.6094, abs=5e-5)
    tran = next(play({}, "tran-tdma"))
    assert tran.computing.compute_s.max() == pytest.approx(1.023436, abs=5e-7)
    assert tran.computing.compute_j.sum() == pytest.approx(0.506950, abs=5e-7)
    assert tran.quote.transfer.transmit_s.sum() == pytest.approx(0.274119, abs=5e-7)
    assert tran.quote.transfer.transmit_j.sum() == pytest.approx(0.271699, abs=5e-7)


@pytest.mark.parametrize(
    ("access", "allocation", "changes", "reason"),
    [
        ("spatial", "least-energy", {}, "'least-energy' needs link.access = 'fdma' or 'tdma'"),
        (
            "ofdma",
            "least-time",
            {},
            "'least-time' needs link.access = 'fdma' or 'tdma', not 'ofdma'",
        ),
        ("noma", "matching", {}, "'matching' needs link.access = 'ofdma', not 'noma'"),
        ("fdma", "equal", {"policy.scheduler": "matching"}, "policy.scheduler: 'matching' needs"),
        ("fdma", "least-time", {"link.power_max_w": "none"}, "needs a power cap"),
        ("ofdma", "matching", {"link.power_max_w": "none"}, "needs a power cap"),
        ("fdma", "whole-band", {}, "'whole-band' needs link.access = 'ofdma'"),
        ("ofdma", "whole-band", {"link.power_max_w": "none"}, "needs a power cap"),
        ("tdma", "least-time", {"link.frame_s": 1}, "link.frame_s"),
        ("fdma", "least-energy", {"policy.scheduler.least_work": 0.5}, "least_work"),
        ("fdma", "least-energy", {"policy.allocation.time_price_w": 1}, "link.access = 'tdma'"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(plans, access, allocation, changes, reason):
    with pytest.raises(windflower.UserError, match=reason):
        next(plans(access, allocation, changes))
