"""Who meets frugal-interference, and where."""

from windflower.figures.frugal.contest import Contest, Method
from windflower.server.scenario.keys import Table

CNN_BITS = 32 * 268_650
_FIRST_SEED = 100  # the preset was designed with an eye on lower ones

# Each method's model average spans a fifth of its run.
_PAGNN = Method(
    "PAGNN + branch and bound", {"policy.model_average": 0.95, "task.evaluate_every": 5}, 0.1
)
_PDG = _PAGNN.but("Sample+PDG", {"policy.scheduler": "sample", "policy.power": "pdgnet"})
_FRUGAL = Method.of_preset("frugal-interference")
_AS_IT_IS = _FRUGAL._replace(searched=False)  # for changes that leave the step alone
THEIR_RADIO = _FRUGAL.but(
    "Their radio + learning levers",
    {
        "policy.scheduler": "branch-and-bound",
        "policy.power": {"name": "pagnn", "shipped": "pagnn-cifar"},
        "link.margin_db": 0,
    },
)
_NO_MARGINAL = _AS_IT_IS.but("without marginal-energy", {"policy.scheduler": "branch-and-bound"})
_NO_INVERSE = _AS_IT_IS.but("without inverse participation", {"policy.aggregation": "fedavg"})
_NO_MARGIN = _AS_IT_IS.but("without margin", {"link.margin_db": 0})
_NO_COMPRESSION = _AS_IT_IS.but("without compression", {"compression.bits": "none"})
_WHOLE_EPOCHS: Table = {"task.samples_per_round": "none", "rounds": 50}
_WHOLE_EPOCHS |= {"policy.model_average": 0.9, "task.evaluate_every": 5}

_LEVERS = [
    _PAGNN,
    _FRUGAL,
    _FRUGAL.but("without short rounds", _WHOLE_EPOCHS),
    _FRUGAL.but("without momentum", {"policy.server_momentum": 0}, 0.2),
    _AS_IT_IS.but("without model average", {"policy.model_average": 0}),
    _NO_INVERSE,
    _NO_COMPRESSION,
    _NO_MARGINAL,
    _NO_MARGIN,
]
RADIO_LEVERS = [
    _FRUGAL,
    _NO_MARGINAL,
    _FRUGAL.but("without fitted work", {"policy.scheduler.least_work": 1}),
    _NO_MARGIN,
    _NO_COMPRESSION,
]


def _contest(name: str, title: str, world: Table, methods: list[Method], seeds: int) -> Contest:
    return Contest(f"frugal-{name}", title, "pagnn-cifar", world, methods, seeds, 1, _FIRST_SEED)


def _cifar(split: str, title: str, rivals_rate: float) -> Contest:
    pagnn, pdg = (each._replace(rate=rivals_rate) for each in (_PAGNN, _PDG))
    methods = [pagnn, _FRUGAL, THEIR_RADIO, pdg]
    return _contest(f"cifar-{split}", title, {"task.split": split}, methods, 3)


def _fashion(name: str, title: str, world: Table, methods: list[Method]) -> Contest:
    return _contest(name, title, {"task.dataset": "fashion-mnist"} | world, methods, 10)


def _softmax(name: str, title: str, world: Table, *others: Method) -> Contest:
    """Softmax regression is quick to train; its uploads keep the size of the paper's CNN.

    A learning rate belongs to its model and data, so all get a search.
    """
    model = {"task.model": "softmax", "link.model_bits": CNN_BITS}
    methods = [each._replace(rate=0.0125, searched=True) for each in (_PAGNN, _FRUGAL, *others)]
    return _fashion(name, title, model | world, methods)


CONTESTS = [_cifar("iid", "CIFAR-10, IID", 0.05), _cifar("dirichlet", "CIFAR-10, non-IID", 0.1)]
LEVERS = [_contest("cifar-levers", "CIFAR-10, non-IID", {}, _LEVERS, 3)]
_SMALL_CNN: Table = {"task.model": "small-cnn", "task.samples_per_device": 1000}
ELSEWHERE = [
    _softmax("softmax", "Softmax regression", {}),
    _softmax("softmax-32", "Softmax, 32 devices", {"network.devices": 32}),
    _softmax("fourfold", "Softmax, fourfold interference", {"network.interference_factor": 4}),
    _softmax("few-errors", "Softmax, error limit 0.03", {"link.per_max": 0.03}),
    _softmax(
        "skewed", "Softmax, Dirichlet 0.1", {"task.dirichlet_alpha": 0.1}, _NO_INVERSE, _NO_MARGINAL
    ),
    _fashion("small-cnn", "Small CNN", _SMALL_CNN, [_PAGNN, _FRUGAL]),
    _contest("cifar-32", "CIFAR-10, 32 devices", {"network.devices": 32}, [_PAGNN, _AS_IT_IS], 3),
]
