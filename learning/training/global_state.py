"""Borrow state that belongs to the whole process, and give it back as it was."""

import pickle
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from windflower.learning.data.sources import seeded_python

CPU = torch.device("cpu")
_KINDS = random.Random, np.random.Generator, np.random.RandomState, torch.Generator
_generators = threading.RLock()


@contextmanager
def seeded(
    device: torch.device, source: np.random.Generator, only_torch: bool = False
) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python. Threads take turns."""
    seed, kind = int(source.integers(2**63)), device.type
    devices = range(0 if kind == "cpu" else torch.get_device_module(kind).device_count())
    others = nullcontext() if only_torch else seeded_python(seed)
    with _generators, torch.random.fork_rng(devices, device_type=kind), others:
        (torch.manual_seed if devices else torch.default_generator.manual_seed)(seed)
        yield


def same_draws(device: torch.device) -> AbstractContextManager[None]:
    """For trying a module: it draws the same each time, and no generator moves on."""
    return seeded(device, np.random.default_rng(0))


def generator_states() -> tuple[object, ...]:
    """They differ after any draw from a global generator on the CPU."""
    numpy = pickle.dumps(np.random.get_state())  # noqa: NPY002
    return random.getstate(), numpy, torch.get_rng_state().numpy().tobytes()


def generators_among(parts: list[Any]) -> list[Any]:
    return [each for each in parts if isinstance(each, _KINDS)]


def reseed(generator: Any, source: np.random.Generator) -> None:
    seed = int(source.integers(2**32))
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        (generator.manual_seed if isinstance(generator, torch.Generator) else generator.seed)(seed)


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """In this thread. Numbers below 1e-38 compute slowly."""
    before = not sys.float_info.min / 2
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)


@contextmanager
def flag(backend: object, name: str, value: bool) -> Iterator[None]:
    """Set one flag of `torch.backends`. Its own `flags` would reset all the others."""
    before = getattr(backend, name)
    setattr(backend, name, value)
    try:
        yield
    finally:
        setattr(backend, name, before)
