"""A Flower app that plays each strategy three times: plainly, over an ideal radio and a bad one."""

from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import adaptiveclipping_mod, fixedclipping_mod
from flwr.serverapp import ServerApp, strategy

import windflower

NODES = 7
BAD = {"link.waterfall_threshold": 5.0, "link.per_max": 0.5, "link.circuit_power_w": 0}
OPTIONS = {
    "Bulyan": {"num_malicious_nodes": 1},
    "FedAvgM": {"server_momentum": 0.5},
    "FedProx": {"proximal_mu": 0.5},
    "MultiKrum": {"num_nodes_to_select": 3},
    "QFedAvg": {"client_learning_rate": 0.1},
}
server = ServerApp()
client = ClientApp()


def clipping(message, context, call_next):
    mods = {"fixed": fixedclipping_mod, "adaptive": adaptiveclipping_mod}
    mod = mods.get(message.content["config"].get("clipping"))
    return mod(message, context, call_next) if mod else call_next(message, context)


def data(context):
    partition = context.node_config["partition-id"]
    inputs = np.random.default_rng(partition).normal(size=(10 + partition, 3))
    return inputs, inputs @ [1, -2, 3] + partition


@client.train(mods=[clipping])
def train(message, context):
    (inputs, targets), (start, bias) = data(context), message.content["arrays"].to_numpy_ndarrays()
    weights, mu = start, message.content["config"].get("proximal-mu", 0)
    for _ in range(3):
        errors = inputs @ weights + bias - targets
        weights = weights - 0.1 * (errors @ inputs / len(inputs) + mu * (weights - start))
        bias = bias - 0.1 * errors.mean()
    metrics = MetricRecord({"train_loss": float(np.mean(errors**2)), "num-examples": len(inputs)})
    content = RecordDict({"arrays": ArrayRecord([weights, bias]), "metrics": metrics})
    return Message(content, reply_to=message)


@client.evaluate()
def evaluate(message, context):
    (inputs, targets), (weights, bias) = (
        data(context),
        message.content["arrays"].to_numpy_ndarrays(),
    )
    error = float(np.mean((inputs @ weights + bias - targets) ** 2))
    metrics = MetricRecord({"mse": error, "num-examples": len(inputs)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def build(name):
    """The strategy, and its train config. Fixed clipping adds no noise, so that it repeats."""
    kind, sampling = getattr(strategy, name), {"min_train_nodes": NODES}
    if not name.startswith("DifferentialPrivacy"):
        return kind(**OPTIONS.get(name, {}), **sampling), {}
    inner, how = strategy.FedAvg(**sampling), "fixed" if "Fixed" in name else "adaptive"
    wrapper = kind(inner, 0, 0.5, NODES) if how == "fixed" else kind(inner, 0.1, NODES)
    return wrapper, {"clipping": how} if "ClientSide" in name else {}


@server.main()
def main(grid, context):
    out = Path(context.run_config["out"])
    windflower.report = str  # drawing all the reports would take minutes
    for name in set(strategy.__all__) - {"Result", "Strategy", "FedXgbBagging", "FedXgbCyclic"}:
        for radio, changes in ("plain", None), ("ideal", {"ideal": True}), ("bad", BAD):
            used, folder, (chosen, config) = grid, out / name / radio, build(name)
            if changes:
                used = windflower.WirelessGrid(
                    grid, {"network": {"devices": NODES}}, set=changes, out=folder
                )
            arrays = ArrayRecord([np.zeros(3), np.zeros(1)])
            result = chosen.start(used, arrays, num_rounds=2, train_config=ConfigRecord(config))
            if not changes:
                folder.parent.mkdir(parents=True)
                np.savez(folder, **{key: each.numpy() for key, each in result.arrays.items()})
    try:
        windflower.WirelessGrid(grid, {"network": {"devices": NODES + 1}}, out=out / "more")
    except windflower.UserError as error:
        (out / "refusal.txt").write_text(str(error))
