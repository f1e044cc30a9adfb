"""The local engine through the public API, with the radio and the run record on."""

import sys
import tempfile
import time
from pathlib import Path

import windflower
from peers.workloads import SWEEP_RUNS, WITH_WORKERS, WORKLOADS, answer, steady_s


def steady(name: str, folder: Path) -> None:
    """A long run less a short one: all that a round costs, its rows on disk included."""
    workload, seconds = WORKLOADS[name], []
    for rounds in [workload.warm_up] * (0 if name in WITH_WORKERS else 2) + [workload.rounds]:
        changes = {"rounds": rounds, "task.evaluate_every": rounds, "task.device": "cpu"}
        if workload.mu:
            changes |= {"task.algorithm": "fedprox", "task.algorithm.mu": workload.mu}
        start = time.perf_counter()
        out = folder / f"{name}-{len(seconds)}"
        run = windflower.run(workload.preset, set=workload.changes | changes, out=out, report=False)
        seconds.append(time.perf_counter() - start)
    if not (run.rounds["delivered"] == workload.per_round).all():
        sys.exit(f"fewer than {workload.per_round} devices trained in some rounds")
    if name in WITH_WORKERS:  # the run's own clock; it writes its rows every second
        round_s = steady_s(run.rounds["wall_s"].tolist(), workload.warm_up)
    else:
        round_s = (seconds[2] - seconds[1]) / (workload.rounds - workload.warm_up)
    answer(name, round_s, run.rounds["test_accuracy"].iloc[-1])


def sweep(folder: Path) -> None:
    workload = WORKLOADS["A"]
    results = windflower.sweep(
        workload.preset, seeds=SWEEP_RUNS, set=workload.changes, out=folder / "sweep", report=False
    )
    answer("sweep", 0, results["final_accuracy"].mean(skipna=False))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for each in sys.argv[1:]:
            sweep(Path(scratch)) if each == "sweep" else steady(each, Path(scratch))
