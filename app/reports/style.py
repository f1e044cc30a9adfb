"""The look of every chart, and how a user changes it."""

import logging
import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeAlias

import matplotlib.style

from windflower.core.errors import UserError
from windflower.core.text import read_text

Style: TypeAlias = Mapping[Any, Any]
"""Matplotlib's settings, over ours."""

INK, MUTED, RULE = "#1b2430", "#566170", "#e3e7ec"
NAVY, VERMILION, AMBER, SKY, GREY = "#12436d", "#d55e00", "#f6c250", "#6fb7e6", "#9aa3ad"

# Colours that the colour-blind tell apart; in grey, the markers and dashes do it.
_COLOURS = [NAVY, VERMILION, "#009e73", "#cc79a7", "#56b4e9", "#e69f00", "#000000", "#808080"]
_MARKERS = "os^DvPX*"
_DASHES = (), (4, 1.5), (1, 1.2), (5, 1.5, 1, 1.5), (), (2, 1.5), (7, 2), (3, 1, 1, 1, 1, 1)

_OURS: Style = {
    "figure.figsize": (3.48, 2.5),  # inches: just inside IEEE's column of 252 pt
    "font.size": 8,
    "text.color": INK,
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.8,
    "legend.frameon": False,
    "legend.handlelength": 2.4,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.4,
    "svg.fonttype": "none",
    "svg.hashsalt": "windflower",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
# IEEEtran sets text in Times and formulas in Computer Modern. STIX looks like Times.
_IEEE: dict[str, Any] = {
    "font.family": "STIXGeneral",
    "mathtext.fontset": "cm",
    "svg.fonttype": "path",  # a browser does not have these fonts
    "lines.linewidth": 1.0,
} | dict.fromkeys(
    ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), "black"
)
_NAMED: dict[str, Style] = {
    "ieee": _IEEE,
    "ieee-latex": _IEEE
    | {
        "text.usetex": True,
        "font.family": "serif",
        "text.latex.preamble": r"\renewcommand\rmdefault{ptm}",
    },
}
# It warns of the dates inside matplotlib's own Computer Modern, for every PDF.
logging.getLogger("fontTools.ttLib.tables._h_e_a_d").setLevel(logging.ERROR)


def load_style(sources: Iterable[str | Path | Style]) -> Style:
    """Each source goes over the one before: a name, a matplotlib style file, or its settings."""
    style = matplotlib.RcParams()
    for source in sources:
        named = "style" if isinstance(source, Mapping) else f"style: {source}"
        if not isinstance(source, Mapping):
            source = _NAMED.get(str(source)) or _read(Path(source).expanduser(), named)
        for key, value in source.items():
            if key not in matplotlib.rcParams:
                raise UserError(f"{named}: '{key}' is not one of matplotlib's settings")
            try:
                style[key] = value
            except ValueError as error:
                raise UserError(f"{named}: {error}") from None
    return dict(style)


def styled(style: Style) -> AbstractContextManager[None]:
    """Whatever the user's own matplotlib settings are."""
    return matplotlib.style.context(["default", {**_OURS, **style}])


def look_of(index: int) -> dict[str, Any]:
    """A series' colour, marker and dashes. When the colours repeat, the other two do not."""
    cycle = list(matplotlib.rcParams["axes.prop_cycle"])
    shape = (index + index // len(_MARKERS)) % len(_MARKERS)
    ours = {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[shape]}
    return ours | {"linestyle": (0, _DASHES[shape])} | dict(cycle[index % len(cycle)])


def _read(path: Path, named: str) -> Style:
    """Matplotlib's own reader skips a line with a mistake, and the first one after a BOM."""
    if not path.is_file():
        raise UserError(f"{named} is not a file; give ieee, ieee-latex or a matplotlib style file")
    lines = (re.sub(r'("[^"]*")|#.*', r"\1", line) for line in read_text(path, named).split("\n"))
    pairs = (line.partition(":") for line in lines if line.strip())
    return {key.strip(): value.strip().strip('"') for key, _, value in pairs}
