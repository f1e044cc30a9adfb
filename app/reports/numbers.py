"""Numbers and keys as a reader wants them."""

import math
import re
from collections.abc import Sequence

_PREFIXES = {-4: "p", -3: "n", -2: "µ", -1: "m", 1: "k", 2: "M", 3: "G", 4: "T"}
_UNITS = {"db": "dB", "hz": "Hz", "j": "J", "m": "m", "s": "s", "w": "W"}
_UNITS |= {"bps": "bit/s", "mps": "m/s", "dbm": "dBm"}
_CAPITALS = ("sinr", "snr", "cpu", "mse")
_VAGUE = ("method", "model", "mode", "enabled")


def _decimals(value: float) -> int:
    """Places after the point that show three significant digits."""
    return max(0, 2 - math.floor(math.log10(abs(float(f"{value:.3g}"))))) if value else 0


def number(value: float, like: float | None = None) -> str:
    """Three significant digits or a whole number; `like` lends its precision instead."""
    if isinstance(value, int):
        return f"{value:,}"
    size = abs(value if like is None else like)
    if size and not 1e-4 <= size < 1e9:
        return f"{value:.2e}" if value else "0"
    return f"{value:z,.{_decimals(size)}f}"


def compact(value: float, like: float | None = None) -> str:
    """A tick's label, short enough for a fixed margin: 1500, 20k, 5e-6.

    `like` lends its prefix, which keeps close values short: 120p, 140p.
    """
    size = abs(value if like is None else like)
    if value == 0 or 1e-3 <= size < 1e4:
        return f"{value:z.6g}"
    if like is None and size < 1:
        digits, power = f"{value:.2e}".split("e")
        return f"{float(digits):g}e{int(power)}"
    thousands = math.floor(math.log10(size) / 3 + 1e-9)
    if thousands not in _PREFIXES:
        return f"{value:.3g}"
    return f"{value / 1000.0**thousands:.5g}{_PREFIXES[thousands]}"


def percent(share: float) -> str:
    """Never 0% for something, nor 100% for less than all."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def in_words(key: str) -> tuple[str, str]:
    """`link.sinr_threshold_db` is ("SINR threshold", "dB")."""
    parts = key.split(".")
    words = [*parts[-2:-1] * (parts[-1] in _VAGUE), *parts[-1].split("_")]
    unit = _UNITS[words.pop()] if len(words) > 1 and words[-1] in _UNITS else ""
    name = " ".join(word.upper() if word in _CAPITALS else word for word in words)
    return name[:1].upper() + name[1:], unit


def heading(key: str) -> str:
    words, unit = in_words(key)
    return f"{words} ({unit})" if unit else words


def lowered(words: str) -> str:
    """For the middle of a sentence. An abbreviation keeps its capitals."""
    return words if words[1:2].isupper() else words[:1].lower() + words[1:]


def headings(keys: Sequence[str]) -> dict[str, str | None]:
    """Each key in words, unless two would then read alike."""
    words = [heading(key) for key in keys]
    return {key: word for key, word in zip(keys, words, strict=True) if words.count(word) == 1}


def stem(text: str) -> str:
    """For a file's name, which LaTeX must be able to read too."""
    return re.sub(r"[^\w.-]+", "-", text, flags=re.ASCII)[:80]


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
