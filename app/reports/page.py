"""A page of headlines, charts and tables, and the files that go with it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jinja2

from windflower.core.errors import UserError
from windflower.core.storage import write_atomically
from windflower.reports.drawing import Chart, render
from windflower.reports.latex import as_latex
from windflower.reports.style import Style
from windflower.reports.tables import Table, as_csv, text
from windflower.reports.typeset import for_html

PAGE_NAME, FILES_NAME = "report.html", "report-files"
MAX_SHOWN_ROWS = 200
_MARK = b'<meta name="generator" content="Windflower">'


class Headline(NamedTuple):
    label: str
    value: str
    detail: str


@dataclass(frozen=True)
class Section:
    title: str
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    sections: Sequence[Section]
    headlines: Sequence[Headline] = ()
    notes: Sequence[str] = ()
    listing: tuple[str, str] | None = None
    """The title and the text of a file to show folded at the end."""


def write_page(page: Page, folder: Path, *, files: bool, style: Style | None = None) -> Path:
    """`files` adds each chart as PDF and CSV, and each table as CSV and LaTeX."""
    check_page_free(folder)
    path = folder / PAGE_NAME
    pictures: dict[str, str] = {}
    extras: dict[str, bytes] = {}
    try:
        for section in page.sections:
            for chart in section.charts:
                drawn = render([chart], ["svg", "pdf"] if files else ["svg"], style=style)
                svg = drawn.pop("svg").decode()
                pictures[chart.name] = svg[svg.index("<svg") :]
                extras |= {f"{chart.name}.{kind}": content for kind, content in drawn.items()}
                if files and chart.data:
                    extras[f"{chart.name}.csv"] = as_csv(chart.data.items()).encode()
            for table in section.tables if files else ():
                extras[f"{table.name}.csv"] = table.csv().encode()
                bare, floats = as_latex(table)
                extras[f"{table.name}.tex"] = bare.encode()
                extras[f"{table.name}-float.tex"] = floats.encode()
        (folder / FILES_NAME if extras else folder).mkdir(parents=True, exist_ok=True)
        for name, content in extras.items():
            (folder / FILES_NAME / name).write_bytes(content)
        html = _template().render(page=page, pictures=pictures, files=extras)
        write_atomically(path, html.encode(errors="replace"), durable=False)
    except OSError as error:
        cause = error.strerror or error  # matplotlib names a missing TeX font in a plain message
        raise UserError(f"cannot write the report in {folder}: {cause}") from None
    return path


def replace_page(page: Page, folder: Path, style: Style | None = None) -> Path:
    """Write it with its files, and remove those that only the earlier page linked to."""
    earlier = _linked_files(folder)
    written = write_page(page, folder, files=True, style=style)
    for stale in earlier - _linked_files(folder):
        stale.unlink(missing_ok=True)
    return written


def check_page_free(folder: Path) -> None:
    """A report replaces an earlier report, and nothing else."""
    path = folder / PAGE_NAME
    if path.is_file() and _MARK not in path.read_bytes():
        raise UserError(f"{path} is not a Windflower report; move it, or choose another --out")


def _linked_files(folder: Path) -> set[Path]:
    """The PDF, CSV and LaTeX files of the page that is in `folder` now."""
    path = folder / PAGE_NAME
    html = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    names = re.findall(rf'<a href="{FILES_NAME}/([\w.-]+\.(?:pdf|csv|tex))">', html)
    return {folder / FILES_NAME / name for name in names}


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"text": text, "maths": for_html}
    known = {"max_rows": MAX_SHOWN_ROWS, "folder": FILES_NAME}
    return environment.get_template("page.jinja", globals=known)
