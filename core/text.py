"""Users' text: how it is read from files, and how it stays text in ours."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress, count
from pathlib import Path

from windflower.core.arrays import Bools
from windflower.core.errors import UserError
from windflower.core.memory import require_memory

# Among all code pages, the few letters in a table of numbers would not show the right one.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16le", "utf-16be", "cp1252", "latin-1")


@dataclass(frozen=True)
class Origin:
    """Where rows came from, for messages."""

    path: Path
    key: str
    """The dotted scenario key that names the file."""
    lines: Sequence[int] = field(repr=False)
    """The line of each row, counted from 1."""

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, row: int | None, problem: str) -> UserError:
        """A mistake in a row, or in the whole file."""
        place = "" if row is None else f", line {self.lines[row]}"
        return UserError(f"{self.key}: {self.path}{place}: {problem}")

    def refuse(self, wrong: Bools, problem: str) -> None:
        """Raise for the first row that is wrong, if any is."""
        if wrong.any():
            raise self.error(int(wrong.argmax()), problem)


def read_text(path: Path, name: str) -> str:
    """A file in any of the usual encodings. A message about it starts with `name`."""
    import chardet

    try:
        require_memory(8 * path.stat().st_size, name, "use a part of the file")
        raw = path.read_bytes()
        found = chardet.detect(raw, include_encodings=_ENCODINGS, max_bytes=len(raw) + 1)
        if found["encoding"] is None:
            raise UnicodeError
        return path.read_text(found["encoding"])
    except OSError as error:
        raise UserError(f"{name}: cannot read it ({error.strerror})") from None
    except UnicodeError:
        raise UserError(f"{name} is not text, or is damaged; save it as plain text") from None


def read_lines(path: Path, key: str) -> tuple[Origin, list[str]]:
    """A text file's lines, but for those that are blank or hold only separators."""
    lines = read_text(path, f"{key}: {path}").split("\n")
    # A lone "" is how a one-column table writes a missing value.
    filled = (line == '""' or line.replace('""', "").strip(" \t,;|\u00a0") for line in lines)
    kept = list(compress(count(1), filled))
    if not kept:
        raise UserError(f"{key}: {path} is empty; export it again")
    return Origin(path, key, kept), [lines[number - 1] for number in kept]


def first_few(items: Sequence[object], count: int) -> str:
    """A list for a message."""
    shown = ", ".join(map(str, items[:count]))
    return f"{shown}, ..." if len(items) > count else shown


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell that came from outside as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
