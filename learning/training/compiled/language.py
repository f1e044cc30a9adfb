"""Write a kernel as Python loops over vectors, and let LLVM turn it into machine code.

The Python runs once, and each operation on a `Value` adds a line of LLVM's language. A loop over
`code.loop` stays a loop, and a loop over `range` is unrolled.
"""

import struct
from collections.abc import Callable, Iterator
from typing import Self, TypeAlias

from windflower.learning.training.compiled.machine_code import FEATURES, kernel_of

LANES = 16 if FEATURES.get("avx512f") else 8 if FEATURES.get("avx") else 4
"""Floats in a vector register."""
REGISTERS = 16 if "sse2" in FEATURES and LANES < 16 else 32

Index: TypeAlias = "Value | int"
Number: TypeAlias = "Value | float"


class Value:
    """An index (`i64`), a pointer to floats (`ptr`), or `lanes` floats, as a kernel will see it."""

    def __init__(self, code: "Code", kind: str, name: str, lanes: int = 1) -> None:
        self.code, self.kind, self._name, self.lanes = code, kind, name, lanes

    @property
    def name(self) -> str:
        return self._name

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def __add__(self, other: Number) -> "Value":
        if self.kind == "ptr":
            return self.code.emit("ptr", f"getelementptr float, {self}, {self.code.index(other)}")
        return self._arithmetic("add", other)

    def __mul__(self, other: Number) -> "Value":
        return self._arithmetic("mul", other)

    def __sub__(self, other: Number) -> "Value":
        return self._arithmetic("sub", other)

    def __truediv__(self, other: Number) -> "Value":
        return self._arithmetic("div", other)

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, exponent: float) -> "Value":
        assert exponent == 0.5
        return self.code.call(self.kind, f"sqrt.v{self.lanes}f32", self, lanes=self.lanes)

    def at_most(self, other: Index) -> "Value":
        return self.code.call("i64", "smin.i64", self, self.code.index(other))

    def at_least(self, other: Index) -> "Value":
        return self.code.call("i64", "smax.i64", self, self.code.index(other))

    def where(self, test: str, other: Number, then: Number, otherwise: Number) -> "Value":
        """In each lane, `then` if it passes LLVM's `test` (such as `ole`) against `other`."""
        first, second, third = (self._like(each) for each in (other, then, otherwise))
        passed = self.code.emit(f"<{self.lanes} x i1>", f"fcmp {test} {self}, {first.name}")
        return self.code.emit(self.kind, f"select {passed}, {second}, {third}", self.lanes)

    def pick(self, lanes: range | list[int]) -> "Value":
        order = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.code.floats(len(lanes), f"shufflevector {self}, {self.kind} poison, {order}")

    def sum(self) -> "Value":
        name = f"vector.reduce.fadd.v{self.lanes}f32"
        total = self.code.call("float", name, "float -0.0", self, flags="reassoc")
        return self.code.floats(1, f"bitcast {total} to <1 x float>")

    def as_float(self) -> "Value":
        number = self.code.emit("float", f"sitofp {self} to float")
        return self.code.floats(1, f"bitcast {number} to <1 x float>")

    def not_negative(self) -> "Value":
        """1 or 0."""
        passed = self.code.emit("i1", f"icmp sge {self}, 0")
        return self.code.emit("i64", f"zext {passed} to i64")

    def load_index(self) -> "Value":
        """An index that is stored in the room of one float."""
        stored = self.code.emit("i32", f"load i32, {self}")
        return self.code.emit("i64", f"sext {stored} to i64")

    def store_index(self, index: "Value") -> None:
        self.store(self.code.emit("i32", f"trunc {index} to i32"))

    def load(self, count: int = 1, lanes: int | None = None) -> "Value":
        """The floats at this pointer, and zeros up to `lanes` (unset: a power of two)."""
        lanes = lanes or width(count)
        kind = f"<{lanes} x float>"
        if lanes == count:
            return self.code.floats(lanes, f"load {kind}, {self}, align 4")
        arguments = self, "i32 4", _mask(count, lanes), f"{kind} zeroinitializer"
        return self.code.call(kind, f"masked.load.v{lanes}f32.p0", *arguments, lanes=lanes)

    def store(self, value: "Value", count: int | None = None) -> None:
        """Put the first `count` floats (unset: all) of `value` at this pointer."""
        count = count or value.lanes
        if width(count) < value.lanes:
            value = value.pick(range(width(count)))
        if count == value.lanes:
            self.code.lines.append(f"store {value}, {self}, align 4")
        else:
            name = f"masked.store.v{value.lanes}f32.p0"
            self.code.call("void", name, value, self, "i32 4", _mask(count, value.lanes))

    def clear(self, count: Index) -> None:
        self.code.call("void", "memset.p0.i64", self, "i8 0", self.code.index(4 * count), "i1 0")

    def _like(self, other: Number) -> "Value":
        if not isinstance(other, Value):
            return self.code.constant(other, self.lanes)
        return other if other.lanes == self.lanes else other.pick([0] * self.lanes)

    def _arithmetic(self, operation: str, other: Number) -> "Value":
        if self.kind == "i64":
            return self.code.emit("i64", f"{operation} nsw {self}, {self.code.index(other).name}")
        text = f"f{operation} contract {self}, {self._like(other).name}"
        return self.code.floats(self.lanes, text)


class Variable(Value):
    """A value that `+=` and `*=` change, also inside a loop. LLVM keeps it in a register."""

    def __init__(self, first: Value) -> None:
        code = first.code
        super().__init__(code, first.kind, f"%slot{len(code.slots)}", first.lanes)
        code.slots.append(f"{self._name} = alloca {self.kind}")
        self._set(first)

    @property
    def name(self) -> str:
        return self.code.emit(self.kind, f"load {self.kind}, ptr {self._name}").name

    def __iadd__(self, other: Number) -> Self:
        return self._set(self + other)

    def __imul__(self, other: Number) -> Self:
        return self._set(self * other)

    def _set(self, value: Value) -> Self:
        self.code.lines.append(f"store {value}, ptr {self._name}")
        return self


class Code:
    """One kernel, while it is written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.slots: list[str] = []
        self._arguments: list[Value] = []
        self._declared: set[str] = set()

    def arguments(self, kind: str, count: int) -> list[Value]:
        """The kernel's next arguments: `ptr` or `i64`."""
        first = len(self._arguments)
        self._arguments += [Value(self, kind, f"%argument{first + n}") for n in range(count)]
        return self._arguments[first:]

    def index(self, value: Number) -> Value:
        return value if isinstance(value, Value) else Value(self, "i64", str(value))

    def constant(self, value: float, lanes: int) -> Value:
        [rounded] = struct.unpack("f", struct.pack("f", value))
        text = f"splat (float 0x{struct.pack('>d', rounded).hex()})"
        return Value(self, f"<{lanes} x float>", text, lanes)

    def indices(self, value: int, lanes: int) -> Value:
        """One index in each lane, for `load_index` to read when they are stored."""
        whole = f"<{lanes} x i32> splat (i32 {value})"
        return self.floats(lanes, f"bitcast {whole} to <{lanes} x float>")

    def zeros(self, count: int) -> Variable:
        return Variable(self.constant(0, width(count)))

    def loop(self, stop: Index, step: int = 1) -> Iterator[Value]:
        """Yields once; what the caller writes meanwhile is the loop's body."""
        counter, label = Variable(self.index(0)), f"loop{len(self.lines)}"
        self.lines += [f"br label %{label}", f"{label}:"]
        more = self.emit("i1", f"icmp slt {counter}, {self.index(stop).name}")
        self.lines += [f"br {more}, label %{label}.body, label %{label}.end", f"{label}.body:"]
        yield Value(self, "i64", counter.name)
        counter += step
        self.lines += [f"br label %{label}", f"{label}.end:"]

    def tiles(self, total: int, size: int) -> Iterator[tuple[Value, int]]:
        """The start and size of each tile: a loop over the whole ones, and then the rest."""
        if whole := total - total % size:
            for start in self.loop(whole, size):
                yield start, size
        if whole < total:
            yield self.index(whole), total - whole

    def emit(self, kind: str, text: str, lanes: int = 1) -> Value:
        value = Value(self, kind, f"%v{len(self.lines)}", lanes)
        self.lines.append(text if kind == "void" else f"{value.name} = {text}")
        return value

    def floats(self, lanes: int, text: str) -> Value:
        return self.emit(f"<{lanes} x float>", text, lanes)

    def call(self, kind: str, name: str, *given: object, lanes: int = 1, flags: str = "") -> Value:
        """One of LLVM's own functions."""
        texts = [str(each) for each in given]
        kinds = [t[: t.index(">") + 1] if t[0] == "<" else t.split()[0] for t in texts]
        self._declared.add(f"declare {kind} @llvm.{name}({', '.join(kinds)})")
        return self.emit(kind, f"call {flags} {kind} @llvm.{name}({', '.join(texts)})", lanes)

    def compile(self) -> Callable[..., None]:
        """A function of addresses and whole numbers. Other threads run while it does."""
        head = f"define void @kernel({', '.join(map(str, self._arguments))}) nounwind {{"
        body = [*sorted(self._declared), head, *self.slots, *self.lines, "ret void", "}"]
        return kernel_of("\n".join(body), len(self._arguments))


def width(count: int) -> int:
    """The lanes of the narrowest vector that holds `count` floats."""
    return 1 << (count - 1).bit_length()


def whole_vectors(count: int) -> int:
    """`count`, rounded up."""
    return -(-count // LANES) * LANES


def vectors(count: int, lanes: int | None = None) -> list[tuple[int, int]]:
    """The start and size of each vector in a row of `count` floats."""
    lanes = lanes or LANES
    return [(start, min(lanes, count - start)) for start in range(0, count, lanes)]


def _mask(count: int, lanes: int) -> str:
    return f"<{lanes} x i1> <{', '.join(f'i1 {int(lane < count)}' for lane in range(lanes))}>"
