"""Keep NumPy's results independent of the number of cores."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


def limit_accelerate() -> None:
    """One thread for Apple's BLAS, here and in child processes. Call it before NumPy is imported.

    threadpoolctl cannot reach Accelerate, which takes its limit from the environment alone.
    """
    if sys.platform == "darwin":
        os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Threads would reorder sums, and the radio's matrices are too small to gain from them."""
    libraries = _blas("scipy.linalg" in sys.modules)
    before = [(each, count) for each in libraries if (count := each.get_num_threads()) != 1]
    for library, _ in before:  # threadpoolctl's own `limit` is too slow for every step of an Env
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, threads in before:
            library.set_num_threads(threads)


@cache
def _blas(with_scipy: bool) -> Any:
    """SciPy brings a BLAS of its own, which a controller made before its import cannot see."""
    import numpy  # noqa: F401 (its BLAS must be loaded before the controller looks for it)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers
