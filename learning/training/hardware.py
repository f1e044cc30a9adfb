"""Where torch computes."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache, partial

import torch
from torch import Tensor

from windflower.core.errors import RunError, UserError
from windflower.learning.gpus import gpus_in_turn, wants_cuda
from windflower.learning.settings import TaskSettings
from windflower.learning.training.global_state import CPU, flag
from windflower.learning.training.workers import Jobs, Result, run_torch

logger = logging.getLogger("windflower")


def choose_device(settings: TaskSettings) -> torch.device:
    """The device that `task.device` names. A GPU must first compute a small step correctly."""
    name = settings.device
    if name == "cpu" or (name == "auto" and not wants_cuda(settings)):
        return CPU
    return _working_gpu(name, settings.precision == "bf16")


def run_on(device: torch.device, jobs: Jobs[Result], threads: int) -> list[Result]:
    """A job a core on the CPU; on a GPU one at a time, and as repeatably as torch can."""
    if device.type == "cpu":
        return run_torch(jobs, threads)
    try:
        with _repeatable():
            return run_torch([partial(_on, device, job) for job in jobs], 1)
    except torch.OutOfMemoryError as error:
        raise RunError(
            f"the GPU {device} ran out of memory; lower task.batch_size or a sweep's --jobs, "
            f"or set task.device to 'cpu' ({_first_line(error)})"
        ) from error


@cache  # so that a sweep's runs all get the same answer, and one note
def _working_gpu(name: str, bf16: bool) -> torch.device:
    named = torch.device("cuda" if name == "auto" else name)
    backend = torch.get_device_module(named)
    found = backend.device_count() if backend.is_available() else 0
    if name != "auto" and (named.index or 0) >= found:
        raise UserError(
            f"task.device: torch finds {found} {named.type} devices here, so it cannot use "
            f"'{name}'; set 'cpu' or 'auto'"
        )
    if not found:
        return CPU
    # cuBLAS repeats its results only with a fixed workspace, and reads this as it starts.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    faults = []
    for index in gpus_in_turn(found) if named.index is None else [named.index]:
        device = torch.device(named.type, index)
        if (fault := _fault(device, bf16)) is None:
            return device if named.type == "cuda" else named
        faults.append(f"{device}: {fault}")
    cause = f"torch {torch.__version__} cannot compute on the GPU ({'; '.join(faults)})"
    remedy = "install a build of torch for this GPU, or set task.device to 'cpu'"
    if name != "auto":
        raise UserError(f"task.device: {cause}; {remedy}")
    logger.warning("%s, so training runs on the CPU; %s.", cause, remedy)
    return CPU


def _fault(device: torch.device, bf16: bool) -> str | None:
    """Why the device is of no use. `is_available` is true even where torch has no kernels."""
    [expected] = run_torch([partial(_trial_gradient, CPU, False)], 1)
    try:
        [got] = run_on(device, [partial(_trial_gradient, device, bf16)], 1)
    except Exception as error:  # drivers and libraries fail with many kinds
        return _first_line(error)
    return None if (got - expected).norm() < 0.05 * expected.norm() else "its results are wrong"


def _trial_gradient(device: torch.device, bf16: bool) -> Tensor:
    """There and back through a convolution and a product: they come from different libraries."""
    values = torch.linspace(0, 1, 256, dtype=torch.float32, device=CPU).to(device).requires_grad_()
    with torch.autocast(device.type, torch.bfloat16, bf16):
        convolved = torch.conv2d(values.view(2, 2, 8, 8), values[:72].view(4, 2, 3, 3))
        pooled = torch.max_pool2d(convolved.relu(), 6).flatten(1)
        loss = (pooled @ pooled.T).sum()
    return torch.autograd.grad(loss, values)[0].cpu()


def _on(device: torch.device, job: Callable[[], Result]) -> Result:
    """A module that says `.cuda()` must get this GPU, and each thread starts on the first."""
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        return job()


@contextmanager
def _repeatable() -> Iterator[None]:
    """Deterministic kernels, in true float32. An operation that has none runs, and torch warns."""
    with ExitStack() as stack:
        stack.enter_context(flag(torch.backends.cudnn, "benchmark", False))
        stack.enter_context(flag(torch.backends.cudnn, "deterministic", True))
        with suppress(RuntimeError):  # the user has chosen a precision, through the newer flags
            stack.enter_context(flag(torch.backends.cudnn, "allow_tf32", False))
        if not torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(True, warn_only=True)
            stack.callback(torch.use_deterministic_algorithms, False)
        yield


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
