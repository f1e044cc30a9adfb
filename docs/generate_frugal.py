"""Put the figures and tables of `windflower reproduce PART --out DIR` into frugal.md.

Usage: python docs/generate_frugal.py DIR PART... It first makes the runs that DIR lacks.
"""

import shutil
import sys
from pathlib import Path

from generate_reproduction import DOCS, fill, markdown

from windflower.figures.frugal.parts import PARTS
from windflower.figures.frugal.sweeper import Sweeper
from windflower.figures.reproduce import reproduce


def main(folder: Path, parts: list[str]) -> None:
    reproduce(parts, out=folder, progress=True)
    blocks = {}
    for part in parts:
        shutil.copyfile(folder / f"{part}.png", DOCS / "images" / f"{part}.png")
        sections = PARTS[part](Sweeper(folder, jobs=None, progress=False), False)
        blocks[part] = f"![{sections[0].title}](images/{part}.png)"
        blocks |= {table.name: markdown(table) for each in sections for table in each.tables}
    fill(DOCS / "frugal.md", blocks.get)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
