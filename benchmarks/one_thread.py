"""CPU time of a round's training alone, on one thread, beside the plain loop's.

    python benchmarks/one_thread.py [WORKLOAD or GROUP ...]

It takes the names of `training.py`. Other programs disturb it less than they do wall times.
"""

import sys
import time

import numpy as np
import torch
from peers.problem import Problem
from peers.workloads import GROUPS

from windflower.learning.task import Task


def seconds(name: str) -> list[float]:
    """Windflower's and the plain loop's: the best of three turns each."""
    problem, turns = Problem(name), []
    task = Task(problem.settings, problem.devices, 0, threads=1, deployed=True)
    optimiser = problem.optimiser()
    weights, devices = task.initial_weights(), np.arange(problem.workload.per_round)
    for _ in range(3):
        clock = [time.process_time()]
        for _updates in task.train(1, weights, devices, task.samples[devices], problem.workload.mu):
            pass
        clock.append(time.process_time())
        for device in devices.tolist():
            problem.train(device, optimiser)
        turns.append(np.diff([*clock, time.process_time()]))
    return list(np.min(turns, axis=0))


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Workload | Windflower | Plain loop | Speed-up |\n" + "| --- " * 4 + "|")
    for name in [name for each in sys.argv[1:] or ["shapes"] for name in GROUPS.get(each, [each])]:
        ours, plain = seconds(name)
        print(f"| {name} | {ours * 1e3:,.1f} ms | {plain * 1e3:,.1f} ms | {plain / ours:.2f}x |")
