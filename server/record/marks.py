"""How much of each table a checkpoint stands for, and bringing a table back to just that."""

import codecs
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from windflower.core.errors import UserError
from windflower.core.storage import write_atomically

_PIECE_BYTES = 2**20


class Mark(NamedTuple):
    """The first `length` bytes of a table."""

    length: int = 0
    crc: int = 0

    def extended(self, path: Path, length: int) -> "Mark":
        """The mark of more of the same table."""
        return self._over(_first(_as_saved(path, self.length), length - self.length))

    def check(self, path: Path) -> None:
        if not self._fits(_as_saved(path)) and not self._fits(as_written(path)):
            short = sum(map(len, _first(_as_saved(path), self.length))) < self.length
            raise UserError(
                f"{path} has {'lost rows or digits' if short else 'changed'} since the run wrote "
                "it, as when it is sorted, filtered or saved by a spreadsheet. Put the original "
                "back, or delete checkpoint.safetensors to start again from the first round"
            )

    def restore(self, path: Path) -> None:
        """Leave just the marked bytes. Call `check` first."""
        if not self._fits(_as_saved(path)):
            write_atomically(path, _first(as_written(path), self.length))
        elif path.exists():
            with path.open("r+b") as file:
                file.truncate(self.length)

    def _fits(self, pieces: Generator[bytes, None, None]) -> bool:
        return Mark()._over(_first(pieces, self.length)) == self

    def _over(self, pieces: Iterator[bytes]) -> "Mark":
        length, crc = self
        for piece in pieces:
            length, crc = length + len(piece), zlib.crc32(piece, crc)
        return Mark(length, crc)


def as_written(path: Path) -> Generator[bytes, None, None]:
    """A table without what an editor or git does to it: a BOM, CRLF, or no last line end."""
    for number, piece in enumerate(_as_saved(path)):
        yield piece.removeprefix(b"" if number else codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    yield b"\n"


def header_of(path: Path) -> str:
    return next(as_written(path)).partition(b"\n")[0].decode(errors="replace")


def last_line(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2**16))
        return file.read().splitlines(keepends=True)[-1]


def _as_saved(path: Path, start: int = 0) -> Generator[bytes, None, None]:
    if path.exists():
        with path.open("rb") as file:
            file.seek(start)
            for piece in iter(partial(file.read, _PIECE_BYTES), b""):
                yield piece + file.readline()


def _first(pieces: Generator[bytes, None, None], length: int) -> Iterator[bytes]:
    with closing(pieces):  # Windows replaces no file that is open
        while length > 0 and (piece := next(pieces, b"")):
            yield piece[:length]
            length -= len(piece)
