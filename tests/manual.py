"""The manual's code blocks, and where each one is run. Whoever serves a place runs all its blocks.

As a program, this prints the commands of one place.
"""

import re
import sys
import textwrap
from enum import StrEnum, auto
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_PIECE = re.compile(r"^#+ ([^\n]*)|^( *)```([^\n]*)\n(.*?)^\2```", re.MULTILINE | re.DOTALL)


class Place(StrEnum):
    EMPTY_FOLDER = auto()  # tests/app/test_manual.py
    NEW_CLONE = auto()  # tests/deploy/test_clone.py
    FLOWER = auto()  # tests/deploy/test_clone.py
    TESTBED = auto()  # tests/deploy/test_testbed.py
    DOCKER = auto()  # tests/deploy/test_compose.py
    CHECKOUT = auto()  # .ci/run


_PROJECTS = {
    "README.md": Place.CHECKOUT,
    "quickstart.md": Place.NEW_CLONE,
    "extending.md": Place.NEW_CLONE,
    "flower.md": Place.FLOWER,
}


class Block(NamedTuple):
    page: str
    heading: str
    language: str
    code: str

    @property
    def file(self):
        """The name under which it is saved, if its first line gives one."""
        found = re.match(r"# (?:On .*, in ~/)?([\w/-]+\.(?:py|toml))\n", self.code)
        return found and found[1]

    @property
    def place(self):
        """None if nothing runs it. A `console` block needs more than an empty folder."""
        if self.language not in ("console", "sh", "python", "toml", "diff"):
            return None
        if self.code.startswith("# On "):
            return Place.TESTBED
        if self.code.startswith("docker compose "):
            return Place.DOCKER
        if self.language in ("console", "diff") or "/" in (self.file or ""):
            return _PROJECTS.get(self.page)
        return Place.EMPTY_FOLDER

    def save(self, folder):
        (folder / self.file).parent.mkdir(parents=True, exist_ok=True)
        (folder / self.file).write_text(self.code)


def _read(page):
    heading = ""
    for title, _, language, code in _PIECE.findall(page.read_text(encoding="utf-8")):
        heading = title or heading
        if not title:
            yield Block(page.name, heading, language, textwrap.dedent(code))


BLOCKS = [block for page in PAGES for block in _read(page)]


def blocks(place, page=None):
    return [each for each in BLOCKS if each.place == place and page in (None, each.page)]


if __name__ == "__main__":
    print(*(each.code for each in blocks(Place(sys.argv[1]))), sep="")
