"""Flower's own FedAvg on a scenario's data, model and local training, with no radio."""

import time
from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from windflower import Scenario
from windflower.learning.task import Task

server = ServerApp()
client = ClientApp()


def load(context: Context) -> tuple[Scenario, Task]:
    scenario = Scenario.model_validate_json(Path(str(context.run_config["scenario"])).read_text())
    devices = scenario.network.devices
    return scenario, Task(scenario.task, devices, scenario.seed, threads=1, deployed=True)


@server.main()
def main(grid: Grid, context: Context) -> None:
    scenario, task = load(context)
    devices, ends = scenario.network.devices, []
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=devices, min_available_nodes=devices)
    result = strategy.start(
        grid,
        ArrayRecord([task.initial_weights()]),
        scenario.rounds,
        evaluate_fn=lambda round, arrays: ends.append(time.monotonic()),
    )
    np.savez(str(context.run_config["clock"]), ends=ends[1:], weights=result.arrays["0"].numpy())


@client.train()
def train(message: Message, context: Context) -> Message:
    scenario, task = load(context)
    device = np.array([context.node_config["partition-id"]])
    round, weights = message.content["config"]["server-round"], message.content["arrays"]["0"]
    (updates,) = task.train(
        round, weights.numpy(), device, scenario.task.work(task.samples)[device]
    )
    metrics = {"train_loss": float(updates.loss[0]), "num-examples": int(task.samples[device[0]])}
    arrays = ArrayRecord({"0": Array(updates.weights[0])})
    return Message(
        RecordDict({"arrays": arrays, "metrics": MetricRecord(metrics)}), reply_to=message
    )
