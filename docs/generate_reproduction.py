"""Put the figures and tables of a full-size `windflower reproduce --out DIR` into figures.md.

Usage: python docs/generate_reproduction.py DIR. A figure that DIR lacks is left as it is.
"""

import re
import shutil
import sys
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from windflower.figures.catalogue import FIGURES
from windflower.figures.panels import MEAN_ACCURACY
from windflower.reports.comparison_tables import means_table
from windflower.reports.groups import gather
from windflower.reports.tables import Table, text

DOCS = Path(__file__).parent


def markdown(table: Table) -> str:
    rule = ["---:" if numeric else "---" for numeric in table.numeric]
    rows = [table.header, rule, *(map(text, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def block(folder: Path, name: str) -> str | None:
    if not (folder / f"{name}.png").exists():
        return None
    first = FIGURES[name][0]
    if (folder / first.name / "sweep.toml").read_text("utf-8") != first.definition(quick=False):
        sys.exit(f"{folder / first.name} is not the full-size figure; run it without --quick")
    shutil.copyfile(folder / f"{name}.png", DOCS / "images" / f"{name}.png")
    seeds = tomllib.loads(first.definition(quick=False))["sweep"]["seeds"]
    parts = [f"{first.title}. Seeds: {seeds}.", f"![{first.title}](images/{name}.png)"]
    if MEAN_ACCURACY in first.measures:
        gathered = gather([folder / first.name])
        parts.append(markdown(means_table(gathered, first.measures)))
        if gathered.failures:
            parts.append(f"Incomplete: {len(gathered.failures)} of this figure's runs are missing.")
    return "\n\n".join(parts)


def fill(page: Path, content: Callable[[str], str | None]) -> None:
    """Rewrite each marked block of the page for which there is content."""

    def filled(found: re.Match[str]) -> str:
        new = content(found[1])
        return found[0] if new is None else f"<!-- {found[1]} -->\n{new}\n\n<!-- end -->"

    marked = re.compile(r"<!-- ([a-z]+-[\w-]+) -->.*?<!-- end -->", re.DOTALL)
    page.write_text(marked.sub(filled, page.read_text("utf-8")), "utf-8")


def main(folder: Path) -> None:
    fill(DOCS / "figures.md", partial(block, folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
