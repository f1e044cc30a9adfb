import csv
import io
import math

import pytest

from windflower.reports.latex import as_latex
from windflower.reports.numbers import compact, in_words
from windflower.reports.statistics import Censored, Estimate, Signs
from windflower.reports.tables import Exact, Table, text
from windflower.reports.typeset import for_html, for_latex


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        (Estimate(91.04, 6.61), "91.0 ± 6.6"),
        (Estimate(-0.0001, 1.5), "0.00 ± 1.50"),
        (Estimate(13227.4, math.nan), "13,227"),
        (Estimate(2.1e11, 3e9), "2.10e+11 ± 3.00e+09"),
        (9.9996, "10.0"),
        (Exact(0.012345), "0.012345"),
        (math.inf, "never"),
        (Censored(41.26, 7, 10), "41.3 (7/10)"),
        (Censored(math.inf, 2, 10), "never (2/10)"),
        (Signs(8, 1), "8↓ 1↑"),
        (None, "n/a"),
    ],
)
def test_cells_read_well(cell, shown):
    assert text(cell) == shown


def test_ticks_are_short_and_keys_are_words():
    ticks = {0.25: "0.25", 1500: "1500", 2e4: "20k", 5e-6: "5e-6", 1e11: "100G"}
    assert {value: compact(value) for value in ticks} == ticks
    assert compact(5000, like=15000) == "5k"
    assert compact(8e-11, like=1.4e-10) == "80p"
    assert in_words("link.sinr_threshold_db") == ("SINR threshold", "dB")


def test_csv_keeps_numbers_whole_and_formulas_as_text():
    rows = [["=1+1", Estimate(-1 / 3, 0.25), Exact(1e-5)], ['a,"b"', None, Exact(20)]]
    written = Table("t", "", "", ["@name", "x", "rate"], rows).csv()
    assert list(csv.reader(io.StringIO(written))) == [
        ["'@name", "x", "x 95% margin", "rate"],
        ["'=1+1", repr(-1 / 3), "0.25", "1e-05"],
        ['a,"b"', "", "", "20"],
    ]


def test_latex_keeps_names_as_text():
    rows = [["$x_1%", Estimate(-2.0, 0.5)], [r"[\input{a}]&<b>", 7]]
    assert as_latex(Table("t", "", "", ["a_b", "Share (%)"], rows))[0].splitlines()[1:-2] == [
        r"\toprule",
        r"a\_b & Share (\%) \\",
        r"\midrule",
        r"\$x\_1\% & $-$2.00\,$\pm$\,0.50 \\",
        r"{[}\textbackslash{}input\{a\}]\&\textless{}b\textgreater{} & 7 \\",
        r"\bottomrule",
    ]


def test_csv_keeps_what_is_no_mean_out_of_the_means_column():
    rows = [[Estimate(2.0, 1.0)], [Censored(5.0, 2, 3)]]
    assert Table("t", "", "", ["x"], rows).csv().splitlines() == [
        "x,x 95% margin,x median,x reached",
        "2.0,1.0,,",
        ",,5.0,2",
    ]


@pytest.mark.parametrize(
    ("name", "latex", "formulas"),
    [
        (r"$V=1$ & $\mu_k$", r"$V=1$ \& $\mu_k$", 2),
        ("$5 or $10", r"\$5 or \$10", 0),
        (r"$\input{a}$", r"\$\textbackslash{}input\{a\}\$", 0),
        ("<i>μ</i>", r"\textless{}i\textgreater{}$\mu$\textless{}/i\textgreater{}", 0),
    ],
)
def test_only_a_formula_is_mathematics(name, latex, formulas):
    assert for_latex(name) == latex
    assert for_html(name).count("<") == for_html(name).count("<img") == formulas
