"""The compiled kernels against torch in float64, on shapes that nobody chose."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

pytest.importorskip("llvmlite")

from windflower.learning.optimizers import Rule, Sgd
from windflower.learning.training.compiled import calls, machine_code
from windflower.learning.training.compiled.block import Block
from windflower.learning.training.compiled.dense import Dense
from windflower.learning.training.compiled.stepper import Place
from windflower.learning.training.trainer import Descent

EXAMPLES = int(os.environ.get("KERNEL_EXAMPLES", 12))
examples = settings(max_examples=EXAMPLES, deadline=None, derandomize=True, database=None)
FENCE = 64


def assert_equals_torch(kernel_at, reference, weight, sample, bias, devices, batch, below):
    """One step of rate 1. The arrays that a kernel fills lie between fences of NaN."""
    random, count = np.random.default_rng(0), int(np.prod(weight))
    place = Place(3, 5 + count if bias else None, count + weight[0] + 9)
    flat = random.normal(size=(devices, place.row)).astype(np.float32)
    x = random.normal(size=(devices * batch, *sample)).astype(np.float32)
    exact, inputs = (torch.tensor(each).double().requires_grad_() for each in (flat, x))
    wanted = torch.cat(
        [
            reference(own, row[3 : 3 + count].view(weight), row[5 + count : -4] if bias else None)
            for own, row in zip(inputs.split(batch), exact, strict=True)
        ]
    )
    above = random.normal(size=wanted.shape).astype(np.float32)
    wanted.backward(torch.tensor(above).double())

    rooms = []

    def fenced(shape):
        rooms.append(np.full(int(np.prod(shape)) + 2 * FENCE, np.nan, np.float32))
        return rooms[-1][FENCE:-FENCE].reshape(shape)

    rule, layer = Rule(Sgd(), rate=1.0), calls.Compiled(kernel_at(place), tuple(wanted.shape[1:]))
    descent = Descent(rule, rule.operands(flat, None, None), rule.factors(1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "aligned", fenced)
        call, (form, arguments) = calls.Call(layer, x, devices), calls.step_arguments(descent)
        call.forward(calls.address(flat))
        backward, passed_on = call.backward(above, form, below)
        backward(*arguments)
    assert all(np.isnan(room[:FENCE]).all() and np.isnan(room[-FENCE:]).all() for room in rooms)
    np.testing.assert_allclose(call.y, wanted.detach(), atol=2e-4)
    np.testing.assert_allclose(flat, (exact - exact.grad).detach(), atol=2e-4)
    if below:
        np.testing.assert_allclose(passed_on, inputs.grad, atol=2e-4)


stacks = st.tuples(st.booleans(), st.integers(1, 3), st.integers(1, 11), st.booleans())


@examples
@given(st.integers(1, 150), st.integers(1, 50), st.booleans(), st.sampled_from([4, 5]), stacks)
def test_dense(inputs, outputs, relu, rows, stack):
    def reference(x, weight, bias):
        y = functional.linear(x, weight, bias)
        return y.relu() if relu else y

    def kernel_at(place):
        return Dense(place, inputs, outputs, relu, rows)

    assert_equals_torch(kernel_at, reference, (outputs, inputs), (inputs,), *stack)


def axes(longest):
    """A kernel's size, its padding, and the input's length beyond the least."""
    return st.tuples(st.integers(1, 5), st.integers(0, 3), st.integers(0, longest))


@examples
@given(
    st.integers(1, 20),
    st.integers(1, 9) | st.integers(1, 50),
    st.tuples(axes(7), axes(35)) | st.tuples(axes(70)),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    stacks,
)
def test_block(channels, filters, sides, flags, stack):
    size = tuple(side[0] for side in sides)
    # With more padding, windows of padding alone would tie.
    padding = tuple(min(pad, each // 2) for each, pad, _ in sides)
    sample = [max(1, k + 1 - 2 * p) + more for (k, _, more), p in zip(sides, padding, strict=True)]
    convolve, pool = (getattr(functional, f"{name}{len(sides)}d") for name in ("conv", "max_pool"))

    def reference(x, weight, bias):
        y = pool(convolve(x, weight, bias, padding=padding), 2)
        return y.relu() if flags[0] else y

    def kernel_at(place):
        sizes = *(1, *sample)[-2:], filters, (1, *size)[-2:], (0, *padding)[-2:], len(sides)
        return Block(place, channels, *sizes, *flags)

    weight = filters, channels, *size
    assert_equals_torch(kernel_at, reference, weight, (channels, *sample), *stack)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("filters", [1, 20])
def test_pooling_keeps_a_nan_in_any_corner(relu, filters):
    x = np.tile(np.float32([np.inf, -np.inf, 3, 4]), (5, 1))
    x[range(4), range(4)] = np.nan
    x, flat = x.reshape(5, 1, 2, 2), np.ones(filters, np.float32)
    block = Block(Place(0, None, filters), 1, 2, 2, filters, (1, 1), (0, 0), 2, relu, True, True)
    x = x if filters > 1 else np.where(np.isinf(x), 1, x)
    call = calls.Call(calls.Compiled(block, (filters, 1, 1)), x, 1)
    call.forward(calls.address(flat))
    np.testing.assert_array_equal(call.y[:, :1], functional.max_pool2d(torch.tensor(x), 2))


def test_machine_code_is_kept_and_a_bad_cache_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(machine_code, "user_cache_path", lambda _: tmp_path)
    parse, compiled, folder = machine_code.llvm.parse_assembly, [], tmp_path / "kernels"
    monkeypatch.setattr(
        machine_code.llvm, "parse_assembly", lambda s: compiled.append(s) or parse(s)
    )

    def compiles(number):
        source = f"define void @kernel(ptr %to) {{\nstore i32 {number}, ptr %to\nret void\n}}"
        to = np.zeros(1, np.int32)
        machine_code.kernel_of(source, 1)(calls.address(to))
        assert to == number
        return compiled[-1] == source

    assert [compiles(7), compiles(7), compiles(8), compiles(7)] == [True, False, True, False]
    files = {path: path.read_bytes() for path in folder.iterdir()}
    for damage in (
        lambda _: b"",
        lambda whole: whole[:-9],
        lambda whole: whole[:99] + bytes([whole[99] ^ 1]) + whole[100:],
        lambda whole: next(other for other in files.values() if other != whole),
    ):
        for path, whole in files.items():
            path.write_bytes(damage(whole))
        assert [compiles(7), compiles(7)] == [True, False]
    monkeypatch.setitem(machine_code._OPTIONS, "features", "")
    assert compiles(7)
    folder.rename(tmp_path / "gone")
    folder.touch()  # so that nobody can write in it, not even root
    assert [compiles(7), compiles(7)] == [True, True]


@pytest.mark.slow
@pytest.mark.parametrize(("lanes", "registers"), [(16, 32), (8, 16), (4, 32)])
def test_many_more_shapes_and_other_processors_vectors(lanes, registers):
    norm = __file__.replace("kernels.py", "paths.py::test_compiled_batch_norm_equals_torchs")
    code = (
        "import sys, pytest; from windflower.learning.training.compiled import language;"
        f"language.LANES, language.REGISTERS = {lanes}, {registers};"
        f"sys.exit(pytest.main([{__file__!r}, {norm!r}, '-q', '-p', 'no:cacheprovider']))"
    )
    environment = os.environ | {"KERNEL_EXAMPLES": "60"}
    subprocess.run([sys.executable, "-P", "-c", code], check=True, env=environment)
