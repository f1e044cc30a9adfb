"""Spread jobs over cores. Each job computes on one thread, so no result depends on their number."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, partial
from typing import TypeAlias, TypeVar

import numpy as np

from windflower.core.memory import keep_freed_memory
from windflower.core.threads import one_blas_thread

Result = TypeVar("Result")
Jobs: TypeAlias = Sequence[Callable[[], Result]]

WAKE_S = 0.2
"""Once polars has its signal handler in, Ctrl-C no longer ends a wait that has no timeout."""


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_torch(jobs: Jobs[Result], threads: int) -> list[Result]:
    """Run jobs on threads of our own: the caller's thread count and grad mode play no part."""
    return _gather(_pool(threads, for_torch=True), jobs)


def run_numpy(jobs: Jobs[Result], threads: int) -> list[Result]:
    """Run jobs with single-threaded BLAS. The caller is one of the threads: a wake-up is slow."""
    with one_blas_thread():
        if threads == 1 or len(jobs) == 1:
            return [_quietly(job) for job in jobs]
        quiet = [partial(_quietly, job) for job in jobs]
        return _gather(_pool(threads - 1, for_torch=False), quiet, helping=True)


def _gather(pool: ThreadPoolExecutor, jobs: Jobs[Result], helping: bool = False) -> list[Result]:
    futures = [pool.submit(job) for job in jobs]
    try:
        for place, job in enumerate(jobs if helping else ()):
            if futures[place].cancel():
                futures[place] = Future()
                futures[place].set_result(job())
        while (waited := wait(futures, WAKE_S)).not_done:  # not a wake-up for each job
            for future in waited.done:
                future.result()
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


def _quietly(job: Callable[[], Result]) -> Result:
    with np.errstate(over="ignore", invalid="ignore"):  # the round reports divergence
        return job()


@cache
def _pool(threads: int, for_torch: bool) -> ThreadPoolExecutor:
    keep_freed_memory()
    pool = ThreadPoolExecutor(threads, "windflower-training")
    if for_torch:
        _confine_torch(pool, threads)
    return pool


def _confine_torch(pool: ThreadPoolExecutor, threads: int) -> None:
    import torch

    everyone = threading.Barrier(threads)

    def confine(_: int) -> None:
        torch.get_num_threads()  # a thread's first use of torch resets its count
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # numbers below 1e-38 compute slowly
        everyone.wait()

    # Each thread has its own count, but setting one also sets the default for threads to come.
    callers = torch.get_num_threads()
    list(pool.map(confine, range(threads)))
    torch.set_num_threads(callers)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits no threads
