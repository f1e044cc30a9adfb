"""A study's files go into an IEEEtran paper as they are."""

import math
import re
import shutil
import subprocess

import pytest

import windflower
from windflower.reports.latex import as_latex
from windflower.reports.statistics import Censored, Estimate, Signs
from windflower.reports.tables import Table

pytestmark = pytest.mark.slow

STUDY = """
extends = "usem-svm"
rounds = 24
task.evaluate_every = 2
policy.per_round = 5

[sweep]
seeds = 10
vary.link.sinr_threshold_db = [20, 25, 30, 35, 40]

[sweep.cases]
USEM = {}
"Round robin".policy.scheduler = "round-robin"
"Best channel".policy.scheduler = "best-channel"
"Proportional fair".policy.scheduler = "proportional-fair"
Oort.policy.scheduler = "oort"
"Lyapunov, $V={tradeoff}$".policy.scheduler = "drift-plus-penalty"
"Lyapunov, $V={tradeoff}$".vary.policy.scheduler.tradeoff = [1, 100]
"""
# The report would shrink a table that is too wide. Here that counts as a failure.
PREAMBLE = r"""\documentclass[journal]{IEEEtran}
\usepackage{booktabs,graphicx}
\renewcommand\resizebox[3]{\typeout{Shrunk}#3}
\begin{document}
"""


def typeset(folder, body):
    """Returns the fonts of the PDF."""
    if not (shutil.which("pdflatex") and shutil.which("pdffonts")):
        pytest.skip("needs pdflatex with IEEEtran, and pdffonts")
    (folder / "paper.tex").write_text(PREAMBLE + "\n".join([*body, r"\end{document}"]))
    line = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    log = (folder / "paper.log").read_text(errors="replace")
    assert re.findall(r"Overfull.*|Shrunk|Float too large.*|Missing character.*", log) == []
    return fonts_of(folder / "paper.pdf")


def fonts_of(pdf):
    listed = subprocess.check_output(["pdffonts", pdf], text=True)
    return [line.split() for line in listed.splitlines()[2:]]


def names(fonts):
    return {font[0].partition("+")[2] for font in fonts}


def test_a_study_goes_into_a_paper(tmp_path, command):
    (tmp_path / "study.toml").write_text(STUDY)
    results = windflower.sweep(tmp_path / "study.toml", out=tmp_path / "s", jobs=1, report=False)
    assert (len(results), results.error.count()) == (350, 0)
    metrics = "accuracy,energy,energy-to-target"
    common = {"style": "ieee-latex", "baseline": "Round robin", "target": 0.9}
    one = {"where": {"sinr_threshold_db": 30}, "metrics": "accuracy,loss"}
    windflower.report(results, out=tmp_path / "one", **one, **common)
    line = ["report", tmp_path / "s", "--out", tmp_path / "all", "--metrics", metrics]
    line += ["--pivot=sinr_threshold_db"]
    done = command(*line, *(f"--{key}={value}" for key, value in common.items()))
    assert done.stderr == ""

    files = tmp_path / "all" / "report-files"
    for name in "means", *(f"pivot-{metric}" for metric in metrics.split(",")):
        written = (files / f"{name}-float.tex").read_text()
        assert re.findall(r"\\begin\{(table\*?)\}", written) == ["table"]
        assert "Lyapunov, $V=100$" in written
        assert "differs from Round robin" in written
    assert r"\bfseries" in (files / "differences.tex").read_text()
    body = ["The methods, with $V=1$, follow."]
    for path in sorted(tmp_path.glob("*/report-files/*")):
        name = path.relative_to(tmp_path).as_posix()
        if name.endswith("-float.tex"):
            body.append(rf"\input{{{name}}} Text.")
        elif name.endswith(".pdf"):
            body.append(rf"\begin{{figure}}\includegraphics{{{name}}}\caption{{A}}\end{{figure}}")
        body += [r"\clearpage Text."] * (len(body) % 12 == 0)
    fonts = typeset(tmp_path, body)
    assert all(font[-5] == "yes" and font[2] != "3" for font in fonts)
    # The figures bring no font that the same paper lacks without them.
    (tmp_path / "plain").mkdir()
    plain = typeset(tmp_path / "plain", [r"Text. {\footnotesize Text, with $V=1$.}"])
    figures = [font for path in tmp_path.glob("*/report-files/*.pdf") for font in fonts_of(path)]
    assert names(figures) == {"NimbusRomNo9L-Regu", "CMMI8", "CMR8"} <= names(plain)


def test_any_table_fits_and_any_name_compiles(tmp_path):
    names = ["a long name " * 8, "W" * 90, r"[\input{a}]&<b>#~", r"$\input{a}$", "$5 or $10"]
    names += [r"$\text{\input{a}}$", "$x%$", "μ ≤ 0.1", r"$\frac{\lambda}{2}$ and $β_1$", "*"]
    cells = Estimate(-12345.6, 789.1), Censored(math.inf, 2, 10), Signs(10, 0), 1e-7, None
    body = []
    for columns, rows in (1, 10), (3, 10), (4, 10), (7, 10), (25, 10), (5, 150):
        header = ["Method", *(names[column % 10] for column in range(columns))]
        lines = [
            [names[row % 10], *(cells[(row + column) % 5] for column in range(columns))]
            for row in range(rows)
        ]
        bold = {(row, column) for row in range(rows) for column in range(1, columns + 1)}
        table = Table("t", names[2], names[8], header, lines, span=names[0], bold=bold)
        body += [as_latex(table)[1], r"Text.\clearpage"]
    typeset(tmp_path, body)
