"""Worker processes for the general path, whose threads would wait for each other in Python.

A worker is only a faster way to the same bits. It starts in the background, its first result must
equal this process's, and a job that fails in it is done again here, where it reports its error.
"""

import io
import os
import pickle
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from queue import Empty, SimpleQueue
from typing import IO, Any, TypeAlias, cast

from windflower.core.memory import free_bytes
from windflower.core.threads import one_blas_thread
from windflower.learning.updates import Updates

Train: TypeAlias = Callable[..., Updates]

START_S = 1.0
"""The time that threads lose by waiting before the first worker starts, which costs as much."""
_IDLE_S = 60  # an Env, for one, may never be closed
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Processes:
    """Up to `most` workers, each with its own `build()`. None outlives this object."""

    def __init__(self, build: Callable[[], Train], most: int, weights: int) -> None:
        self._build, self._most, self._owner = build, most, os.getpid()
        self._least_s = 2e-3 + 1.6e-7 * weights  # 20 times a job's way there and back
        self._waited_s, self._lock = 0.0, threading.Lock()
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        self._workers: list[_Worker] = []
        weakref.finalize(self, _end, self._workers)

    def train(self, here: Train, *arguments: Any) -> Updates:
        """`here(*arguments)`, in a worker if one is free. Each training thread calls this."""
        if os.getpid() != self._owner:  # a forked child must not share the pipes
            return here(*arguments)
        try:
            worker = self._idle.get_nowait()
        except Empty:
            began, computed = time.perf_counter(), time.thread_time()
            updates = here(*arguments)
            if (job_s := time.thread_time() - computed) >= self._least_s:
                self._grow(max(0, time.perf_counter() - began - job_s))
            return updates
        theirs, out, errors = worker.ask(arguments) or (None, "", "")
        if theirs and worker.proven:
            for text, stream in (out, sys.stdout), (errors, sys.stderr):
                print(text, end="", file=stream)
            self._idle.put(worker)
            return cast(Updates, theirs)
        updates = here(*arguments)
        if theirs and _bits(theirs) == _bits(updates):
            worker.proven = True
            self._idle.put(worker)
        else:  # as when a script has changed the model's module, or a setting of torch
            self._most = 0
            _end([worker])
        return updates

    def close(self) -> None:
        with self._lock:
            self._most = 0
            _end(self._workers)

    def _grow(self, waited_s: float) -> None:
        """Workers double at most, so that the free memory shows what the earlier ones took."""
        with self._lock:
            self._waited_s += waited_s
            count, proven = len(self._workers), sum(each.proven for each in self._workers)
            if self._waited_s >= START_S and count < min(self._most, max(1, 2 * proven)):
                with suppress(OSError):
                    if _has_room(count + 1):
                        self._workers.append(_Worker(self._build, self._idle))
                        return
                self._most = count


class _Worker:
    def __init__(self, build: Callable[[], Train], idle: "SimpleQueue[_Worker]") -> None:
        self.proven = False
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pipesize=2**20,
            process_group=0,  # Ctrl-C is for the run to handle
        )

        def start() -> None:
            if self.ask(build):
                idle.put(self)

        threading.Thread(target=start, daemon=True).start()

    def ask(self, message: object) -> Any:
        """None if the worker has failed, in whatever way."""
        with suppress(Exception):
            _send(message, self.process.stdin)
            return pickle.load(self.process.stdout)


def serve() -> None:
    """A worker's life. Its input closes when the run's process ends, even if that is killed."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for standard in 0, 1:
        os.dup2(os.open(os.devnull, os.O_RDWR), standard)
    inbox: SimpleQueue[Any] = SimpleQueue()

    def listen() -> None:
        with suppress(BaseException):
            while True:
                inbox.put(pickle.load(requests))
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    with suppress(BaseException), one_blas_thread():
        train = inbox.get()()
        _send(True, replies)
        while arguments := inbox.get(timeout=_IDLE_S):
            with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
                updates = train(*arguments)
            _send((updates, out.getvalue(), errors.getvalue()), replies)
    os._exit(1)


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _bits(updates: Updates) -> tuple[bytes, bytes]:
    return updates.weights.tobytes(), updates.loss.tobytes()


def _has_room(workers: int) -> bool:
    """Whether they would take under half of the free memory, if each grew as large as we are."""
    import psutil

    room = min(free_bytes(), psutil.virtual_memory().available)
    return bool(2 * workers * psutil.Process().memory_info().rss < room)


def _end(workers: list[_Worker]) -> None:
    for worker in workers:
        with suppress(OSError), worker.process:
            worker.process.kill()
