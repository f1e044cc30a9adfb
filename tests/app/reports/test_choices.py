"""`--where`, `--metrics`, `--pivot` and `--style`."""

import io

import numpy as np
import pytest
from scipy import stats

import windflower
from windflower.reports.api import charts
from windflower.reports.groups import gather

THRESHOLD = "link.sinr_threshold_db"
NAMES = ["Zed", "In turn, by 3", "Ours, $V=0.01$", "Ours, $V=9$"]
CASES = {
    "Zed": {},
    "In turn, by 3": {"policy.scheduler": "round-robin", "policy.per_round": 3},
    "Ours, $V={tradeoff}$": {
        "policy.scheduler": "drift-plus-penalty",
        "vary.policy.scheduler.tradeoff": [0.01, 9],
    },
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    scenario = {"extends": "usem-svm", "rounds": 8, "task.evaluate_every": 2}
    scenario["sweep"] = {"cases": CASES, "seeds": 3, "vary": {THRESHOLD: [30, 20]}}
    return windflower.sweep(scenario, out=tmp_path_factory.mktemp("study"), jobs=1, report=False)


def runs_of(study, case, threshold):
    rows = study[(study.case == case) & (study[THRESHOLD] == threshold)]
    return [windflower.load(study.attrs["folder"] / folder) for folder in rows.folder]


def looks(figure):
    lines = figure.axes[0].lines
    return {
        x.get_label(): (x.get_color(), x.get_marker()) for x in lines if x.get_label()[0] != "_"
    }


def test_names_colours_and_order_outlast_every_filter(study):
    whole = charts(study, metrics="loss")
    full = looks(whole["loss-by-rounds-at-30"])
    assert list(full) == NAMES
    assert len(set(full.values())) == 4
    assert looks(whole["loss-by-rounds-at-20"]) == looks(whole[f"loss-against-{THRESHOLD}"]) == full
    where = {"case": [NAMES[3], NAMES[1]], "sinr_threshold_db": 20.0}
    rows = study[(study[THRESHOLD] == 20) & (study.case != "Zed")]
    rows = rows[rows["policy.scheduler.tradeoff"] != 0.01][::-1]
    for figures in charts(study, where=where, metrics="loss"), charts(rows, metrics="loss"):
        assert list(looks(figures["loss-by-rounds"]).items()) == list(full.items())[1::2]
        seeds = figures["loss"].axes[0].lines[1::3]
        assert [line.get_color() for line in seeds] == [full[n][0] for n in NAMES[1::2]]


def test_a_method_without_the_option_stays_as_a_level_line(study):
    kept = gather([study.attrs["folder"]], {"tradeoff": "9", THRESHOLD: 30, "seed": "0,2"}).groups
    assert [group.labels["case"] for group in kept] == [*NAMES[:2], NAMES[3]]
    assert list(kept[0].runs) == [0, 2]
    figure = charts(study, metrics="energy")["energy-against-policy.scheduler.tradeoff-at-30"]
    assert list(looks(figure)) == [*NAMES[:2], "Ours, $V$"]
    level = np.mean([run.summary["energy_j"] for run in runs_of(study, "Zed", 30)])
    expected = np.array([[0.01, level], [9, level]])
    assert figure.axes[0].lines[0].get_xydata() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "label", "figure"),
    [
        ("loss", "Final test loss", lambda run: run.rounds.test_loss.iloc[-1]),
        ("mean:train_loss", "Mean train loss", lambda run: run.rounds.train_loss.mean()),
        ("transmit_j", "Total transmit energy (J)", lambda run: run.summary["transmit_j"]),
        ("power_w", "Mean power (W)", lambda run: run.devices.query("power_w > 0").power_w.mean()),
        ("sinr", "Mean SINR (linear)", lambda run: run.devices.sinr.mean()),
        ("lost", "Lost", lambda run: (run.devices.status == "lost").sum()),
    ],
)
def test_any_recorded_column_is_a_metric(study, no_drawing, table, tmp_path, metric, label, figure):
    page = windflower.report(study, out=tmp_path, metrics=metric, where={"case": "Zed"})
    row = table(page, "means")[0]
    assert list(row) == ["case", THRESHOLD, "Seeds", label, f"{label} 95% margin"]
    expected = np.mean([figure(run) for run in runs_of(study, "Zed", 30)])
    assert float(row[label]) == pytest.approx(expected)


def test_a_curves_csv_holds_the_mean_of_the_seeds(study, no_drawing, table, tmp_path):
    page = windflower.report(study, out=tmp_path, metrics="accuracy,transmit_j")
    runs = runs_of(study, "Zed", 20)
    joules = [run.devices.groupby("round").transmit_j.sum().cumsum() for run in runs]
    rows = [row for row in table(page, "transmit_j-by-rounds-at-20") if row["Series"] == "Zed"]
    drawn = np.array([list(row.values())[1:] for row in rows], dtype=float).T
    margins = stats.t.ppf(0.975, 2) * stats.sem(joules)
    assert drawn == pytest.approx(np.array([range(1, 9), np.mean(joules, axis=0), margins]))
    pictures = list(tmp_path.glob("*/*.pdf"))
    assert pictures and all(each.with_suffix(".csv").exists() for each in pictures)


def test_a_pivot_marks_what_a_paired_test_finds(study, no_drawing, table, tmp_path):
    choices = {"metrics": "energy,accuracy", "pivot": "sinr_threshold_db", "baseline": "Zed"}
    page = windflower.report(study, out=tmp_path, **choices)
    for metric, key, scale in ("energy", "energy_j", 1), ("accuracy", "final_accuracy", 100):
        rows = table(page, f"pivot-{metric}")
        assert [row["case"] for row in rows] == NAMES
        lines = (tmp_path / f"report-files/pivot-{metric}.tex").read_text().splitlines()
        cells = next(line for line in lines if line.startswith(NAMES[1])).split(" & ")[1:]
        for threshold, cell in zip((30, 20), cells, strict=True):
            own, other = (
                [run.summary[key] for run in runs_of(study, case, threshold)]
                for case in (NAMES[1], "Zed")
            )
            assert float(rows[1][str(threshold)]) == pytest.approx(scale * np.mean(own))
            assert ("^*" in cell) == (stats.ttest_rel(own, other).pvalue < 0.05)
    assert "^*" in (tmp_path / "report-files/pivot-energy.tex").read_text()


def test_a_table_of_medians_does_not_speak_of_means(study, no_drawing, tmp_path):
    choices = {"metrics": "energy,energy-to-target", "pivot": THRESHOLD, "target": 1}
    windflower.report(study, out=tmp_path, **choices)
    for name, expected in {
        "pivot-energy": (True, False),
        "pivot-energy-to-target": (False, True),
        "means": (True, True),
    }.items():
        written = (tmp_path / f"report-files/{name}-float.tex").read_text()
        assert ("Student" in written, "medians" in written) == expected


def test_a_missing_tex_font_is_named(study, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise FileNotFoundError("searched for a file named 'ptmr7t.tfm'")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    with pytest.raises(windflower.UserError, match="ptmr7t"):
        windflower.report(study, out=tmp_path)


def test_cases_keep_their_names_across_sweeps(study, tmp_path):
    cases = {"Other": {"policy.scheduler": "random", "policy.per_round": 2}}
    scenario = {"extends": "usem-svm", "rounds": 8, "sweep": {"cases": cases}}
    windflower.sweep(scenario, out=tmp_path, jobs=1, report=False)
    gathered = gather([study.attrs["folder"], tmp_path])
    assert gathered.order["case"] == [*NAMES, "Other"]
    assert gathered.keys == ["case", THRESHOLD]


def test_a_style_file_goes_over_ours_and_stays_with_the_figure(study, tmp_path):
    mine = tmp_path / "mine.mplstyle"
    text = "figure.figsize: 5, 3  # wide\r\naxes.prop_cycle: cycler(color=['r', 'g'])\r\n"
    mine.write_text(text + 'grid.color: "#ff0000"', encoding="utf-8-sig")
    figure = charts(study, metrics="energy", where={THRESHOLD: 20}, style=["ieee", mine])["energy"]
    assert figure.get_figwidth() == 5
    assert [line.get_color() for line in figure.axes[0].lines[1::3]] == list("rgrg")
    figure.savefig(file := io.BytesIO(), format="pdf")
    assert b"STIXGeneral" in file.getvalue()
    assert b"DejaVu" not in file.getvalue()
    assert b"/Type3" not in file.getvalue()


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"where": {"case": "Zedd"}}, "no run has case = Zedd; .*Zed"),
        ({"where": {"network.devices": 10}}, "not one key in which the runs differ"),
        ({"metrics": "acuracy"}, "did you mean 'accuracy'"),
        ({"metrics": "measured_j"}, "none of these runs has a value"),
        ({"pivot": "threshold"}, "pivot: 'threshold' is not one key"),
        ({"style": "absent.mplstyle"}, "is not a file"),
        ({"style": {"font.sise": 9}}, "'font.sise' is not one of"),
        ({"style": {"font.size": "big"}}, "font.size"),
    ],
)
def test_a_wrong_choice_is_explained_and_writes_nothing(study, tmp_path, choices, message):
    with pytest.raises(windflower.UserError, match=message):
        windflower.report(study, out=tmp_path / "out", **choices)
    assert not (tmp_path / "out").exists()


def test_seeds_that_a_time_limit_ends_early_share_their_first_rounds(tmp_path):
    changes = {"task.model": "none", "timing.mode": "buffered", "timing.max_s": 0.5, "rounds": 500}
    results = windflower.sweep({}, set=changes, seeds=3, out=tmp_path, jobs=1, report=False)
    assert results.rounds.nunique() > 1
    figure = charts(results, metrics="energy_j")["energy_j-by-rounds"]
    assert figure.axes[0].lines[0].get_xdata()[-1] == results.rounds.min()
