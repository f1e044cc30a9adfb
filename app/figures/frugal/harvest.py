"""Who meets frugal-harvest, and where."""

from dataclasses import replace

from windflower.figures.frugal.contest import IDEAL, Contest, Method
from windflower.server.scenario.keys import Table

BATTERY_AWARE = {"name": "battery-aware", "last_round": 300}

_AVERAGED: Table = {"policy.model_average": 0.9}
_USEM, _FRUGAL = Method("USEM", _AVERAGED, 2), Method.of_preset("frugal-harvest")
_AS_IT_IS = _FRUGAL._replace(searched=False)
_MIFA = _USEM.but("USEM + MIFA", {"policy.aggregation": "latest-update"}, 1)
_RIVALS = [
    _USEM,
    _FRUGAL,
    _FRUGAL.but("USEM + learning levers", {"policy.scheduler": "usem", "network.receiver": "zf"}),
    _MIFA,
    _USEM.but("Round robin", {"policy.scheduler": "round-robin"}),
    _USEM.but(
        "Unbiased harvesting",
        dict.fromkeys(("policy.scheduler", "policy.aggregation"), "unbiased-harvesting"),
        1,
    ),
    _USEM.but(IDEAL, {"ideal": True}, 1),
]
_FEDVARP = {"name": "latest-update", "variance_reduced": True}
_USEM_AS_IT_IS = _USEM._replace(searched=False)  # for levers that leave the step alone
_LEVERS = [
    _USEM,
    _USEM.but("USEM, no model average", {"policy.model_average": 0}, 1),
    _USEM_AS_IT_IS.but("+ battery-aware", {"policy.scheduler": BATTERY_AWARE}),
    _USEM_AS_IT_IS.but("+ zf-scheduled", {"network.receiver": "zf-scheduled"}),
    _USEM.but("+ server momentum", {"policy.server_momentum": 0.9}, 0.25),
    _USEM.but("+ inverse participation", {"policy.aggregation": "inverse-participation"}),
    _MIFA._replace(name="+ MIFA"),
    _USEM.but("+ FedVARP", {"policy.aggregation": _FEDVARP}, 1),
    _USEM.but("+ 4 bits", {"compression.bits": 4}),
    _USEM.but("+ largest tenth", {"compression.keep": 0.1}),
    _FRUGAL,
    _FRUGAL.but("without MIFA", {"policy.aggregation": "fedavg"}),
    _FRUGAL.but("without compression", {"compression.bits": "none", "compression.keep": 1}),
    _FRUGAL.but("without error feedback", {"compression.error_feedback": False}),
]
_FASHION: Table = {"task.dataset": "fashion-mnist"}


def _elsewhere(name: str, title: str, world: Table, *others: Method) -> Contest:
    """USEM gets its search; the preset runs as it is."""
    methods = [_USEM, _AS_IT_IS, *others]
    world = _FASHION | {"task.evaluate_every": 10} | world
    return Contest(f"frugal-{name}", title, "usem-skewed", world, methods, tuning_seeds=1)


def _other_model(name: str, title: str, world: Table, rate: float) -> Contest:
    """A learning rate belongs to its model and data, so both get a search."""
    methods = [_USEM._replace(rate=rate), _FRUGAL._replace(rate=rate)]
    return replace(_elsewhere(name, title, world), methods=methods)


CONTESTS = [
    Contest("frugal-mnist", "MNIST", "usem-skewed", {"task.dataset": "mnist"}, _RIVALS),
    Contest("frugal-fashion", "Fashion-MNIST", "usem-skewed", _FASHION, _RIVALS),
]
# Near the level the curves are flat, so ten seeds leave wide intervals.
MORE_SEEDS = [
    replace(each, name=f"{each.name}-more", methods=_RIVALS[:2], seeds=50, first_seed=each.seeds)
    for each in CONTESTS
]
LEVERS = [
    Contest("frugal-levers", "Fashion-MNIST", "usem-skewed", _FASHION, _LEVERS, tuning_seeds=1)
]
_SMALL_CNN: Table = {"task.model": "small-cnn", "task.pixels": "standard"}
_SMALL_CNN |= {"task.samples_per_device": 50, "task.test_samples": 2000}
ELSEWHERE = [
    _elsewhere("20-devices", "20 devices", {"network.devices": 20}),
    _elsewhere(
        "12-antennas",
        "12 antennas",
        {"network.antennas": 12},
        _AS_IT_IS.but("without battery-aware", {"policy.scheduler": "usem"}),
        _AS_IT_IS.but("without zf-scheduled", {"network.receiver": "zf"}),
    ),
    _elsewhere("10-db", "10 dB", {"link.sinr_threshold_db": 10}),
    _elsewhere("40-db", "40 dB", {"link.sinr_threshold_db": 40}),
    _elsewhere("costly-training", "Training costs 5 J", {"compute.round_j": 5}),
    _other_model("svm", "SVM", {"task.model": "svm"}, 0.25),
    _other_model("cnn", "Small CNN", _SMALL_CNN, 0.2),
]
