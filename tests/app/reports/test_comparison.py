import html
import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import windflower
from windflower.figures.panels import against
from windflower.reports.groups import gather
from windflower.reports.learning_charts import accuracy_chart
from windflower.reports.measures import SCHEDULED

THRESHOLD = "link.sinr_threshold_db"
SHORT = {"rounds": 20, "task.model": "none"}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    vary = {"policy.scheduler": ["usem", "round-robin"], THRESHOLD: [35, 25]}
    changes = {"rounds": 20, "task.evaluate_every": 2}
    out = tmp_path_factory.mktemp("sweep")
    return windflower.sweep(vary=vary, set=changes, seeds=4, out=out, jobs=1, report=False)


def rows_of(swept, scheduler, threshold):
    return swept[(swept["policy.scheduler"] == scheduler) & (swept[THRESHOLD] == threshold)]


def test_means_and_differences_agree_with_scipy(swept, no_drawing, table):
    page = windflower.report(swept, baseline="round-robin")
    assert page.parent == swept.attrs["folder"]
    assert len(table(page, "means")) == 4
    for row in table(page, "means"):
        joules = rows_of(swept, row["policy.scheduler"], int(row[THRESHOLD])).energy_j
        assert float(row["Energy spent (J)"]) == pytest.approx(joules.mean())
        margin = stats.t.ppf(0.975, 3) * stats.sem(joules)
        assert float(row["Energy spent (J) 95% margin"]) == pytest.approx(margin)
    assert [row["policy.scheduler"] for row in table(page, "differences")] == ["usem", "usem"]
    for row in table(page, "differences"):
        both = (rows_of(swept, s, int(row[THRESHOLD])).energy_j for s in ("usem", "round-robin"))
        mean, margin = float(row["Energy spent (J)"]), float(row["Energy spent (J) 95% margin"])
        interval = stats.ttest_rel(*both).confidence_interval()
        assert (mean - margin, mean + margin) == pytest.approx(tuple(interval))


def test_runs_that_never_reach_the_target_are_counted(swept, no_drawing, table):
    runs = rows_of(swept, "usem", 35)
    target = runs.best_accuracy.max()
    reaching = runs[runs.best_accuracy == target]
    assert len(reaching) <= 2
    row = table(windflower.report(swept, target=target), "target")[0]
    assert (row["Seeds"], row["Never reached"]) == ("4", str(4 - len(reaching)))
    assert (row["Energy (J)"], row["Median energy (J)"]) == ("", "inf")


def test_the_cost_of_the_target_is_paired(swept, no_drawing, table):
    target = swept.best_accuracy.min()

    def joules(scheduler):
        runs = rows_of(swept, scheduler, 25).folder
        tables = (windflower.load(swept.attrs["folder"] / each).rounds for each in runs)
        return [t.energy_j.cumsum()[t.test_accuracy >= target].iloc[0] for t in tables]

    page = windflower.report(swept, target=target)
    assert float(table(page, "target")[1]["Energy (J)"]) == pytest.approx(np.mean(joules("usem")))
    row, name = table(page, "target-differences")[1], f"Energy to {100 * target:g}% (J)"
    mean, margin = float(row[name]), float(row[f"{name} 95% margin"])
    interval = stats.ttest_rel(joules("round-robin"), joules("usem")).confidence_interval()
    assert (mean - margin, mean + margin) == pytest.approx(tuple(interval))


def test_charts_draw_the_means(swept):
    groups = gather([swept.attrs["folder"]]).groups
    along, learning = Figure().subplots(2)
    against(THRESHOLD, SCHEDULED)(groups).draw(along)
    assert [line.get_label() for line in along.lines] == ["usem", "round-robin"]
    expected = [[db, rows_of(swept, "usem", db).mean_scheduled.mean()] for db in (25, 35)]
    assert along.lines[0].get_xydata() == pytest.approx(np.array(expected))
    assert along.get_xlabel() == "SINR threshold (dB)"
    accuracy_chart({"a": list(groups[0].histories.values())}, "energy_j").draw(learning)
    runs = rows_of(swept, "usem", 35)
    end = [runs.energy_j.mean(), 100 * runs.final_accuracy.mean()]
    assert learning.lines[0].get_xydata()[-1] == pytest.approx(end)


@pytest.mark.parametrize(
    ("baseline", "compared"),
    [
        (None, [("round-robin", "35"), ("round-robin", "25")]),
        ("25.0", [("usem", "35"), ("round-robin", "35")]),
        ({THRESHOLD: 35}, [("usem", "25"), ("round-robin", "25")]),
        (f"usem,{THRESHOLD}=25", [("usem", "35"), ("round-robin", "35"), ("round-robin", "25")]),
    ],
)
def test_ways_to_name_a_baseline(swept, no_drawing, table, baseline, compared):
    rows = table(windflower.report(swept, baseline=baseline), "differences")
    assert [(row["policy.scheduler"], row[THRESHOLD]) for row in rows] == compared


def test_an_unknown_baseline_suggests_one(swept):
    with pytest.raises(windflower.UserError, match="did you mean 'round-robin'"):
        windflower.report(swept, baseline="round_robin")


def test_loose_runs_are_grouped_by_what_differs(radio, no_drawing, table, tmp_path):
    other = {"policy.scheduler": "random", "policy.per_round": 3}
    runs = [radio(SHORT | keys | {"seed": seed}) for keys in ({}, other) for seed in (0, 1)]
    page = windflower.report(runs, runs[0].path, out=tmp_path / "out")
    names = ["usem, Per round none", "random, Per round 3"]
    assert [(row["scenario"], row["Seeds"]) for row in table(page, "means")] == [
        (name, "2") for name in names
    ]
    assert [list(row.values()) for row in table(page, "other-keys")] == [
        ["policy.scheduler", "usem", "random"],
        ["policy.per_round", "none", "3"],
        ["policy.scheduler.printed", "false", "none"],
    ]


def test_presets_are_not_named_by_their_schedulers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    presets = ["usem-svm", "frugal-harvest"]
    runs = [windflower.run(each, set=SHORT, report=False).path for each in presets]
    assert [group.name() for group in gather(runs).groups] == presets


def test_a_repeat_is_no_second_seed(radio):
    gathered = gather([radio(SHORT).path, radio(SHORT).path])
    assert [(group.labels, list(group.runs)) for group in gathered.groups] == [
        ({"repeat": 1}, [0]),
        ({"repeat": 2}, [0]),
    ]


def test_an_edited_plug_in_is_another_method(radio, tmp_path):
    folders = []
    for seed in 0, 1:
        (tmp_path / "mine.py").write_text(f"def pick(view, state):\n    return [{seed}]\n")
        keys = {"policy.scheduler": f"{tmp_path}/mine.py:pick", "seed": seed}
        folders.append(radio(SHORT | keys).path)
    assert gather(folders).keys == ["policy.scheduler content"]


def test_names_stay_text_and_failures_are_listed(tmp_path, table):
    (tmp_path / "bad.py").write_text("def pick(view, state):\n    raise ValueError('<b>oops')\n")
    names = ["<script>alert(1)</script>", "=1+1", "$x_1%$", "_hidden"]
    cases = {name: {THRESHOLD: 20 + index} for index, name in enumerate(names)}
    cases |= {"bad": {"policy.scheduler": f"{tmp_path}/bad.py:pick"}}
    scenario = {"extends": "usem-svm", "sweep": {"cases": cases}}
    windflower.sweep(scenario, set=SHORT, seeds=2, out=tmp_path / "s", jobs=1)
    page = tmp_path / "s" / "report.html"
    text = page.read_text()
    assert "<script" not in text
    assert "<b>oops" not in text
    for name in names:
        assert f">{html.escape(name)}</text>" in text
    assert [row["case"] for row in table(page, "means")] == [names[0], "'=1+1", *names[2:]]
    assert "2 runs did not finish" in text
    assert ["<b>oops" in row["Cause"] for row in table(page, "failures")] == [True, True]


def test_varying_the_rounds_keeps_both_accuracy_charts(tmp_path, no_drawing):
    windflower.sweep(vary={"rounds": [2, 4]}, out=tmp_path, jobs=1)
    linked = re.findall(r'href="report-files/(.*?)"', (tmp_path / "report.html").read_text())
    assert len(linked) == len(set(linked))
    assert {"accuracy-against-rounds.pdf", "accuracy-by-rounds.pdf"} <= set(linked)


def test_ideal_fl_is_compared_by_accuracy_and_never_by_cost(tmp_path, no_drawing, table):
    cases = {"all": {"policy.scheduler": "all"}, "Ideal": {"ideal": True}}
    scenario = {"extends": "usem-svm", "rounds": 4, "sweep": {"cases": cases}}
    results = windflower.sweep(scenario, seeds=2, out=tmp_path, jobs=1, report=False)
    page = windflower.report(results, target=0.01)
    real, ideal = table(page, "means")
    assert float(real["Energy spent (J)"]) > 0
    assert (ideal["Energy spent (J)"], float(ideal["Devices on air a round"])) == ("", 10)
    (difference,) = table(page, "differences")
    assert difference["Final accuracy (points)"]
    assert not difference["Energy spent (J)"]
    ideal = table(page, "target")[1]
    assert (float(ideal["Rounds"]), ideal["Energy (J)"], ideal["Median time (s)"]) == (4, "", "")
    assert "mean nothing" in windflower.report(tmp_path / results.folder.iloc[-1]).read_text()


def test_a_lone_baseline_is_named_in_full(swept, no_drawing, table, tmp_path):
    kept = swept.drop(rows_of(swept, "usem", 25).index)
    folders = [swept.attrs["folder"] / each for each in kept.folder]
    page = windflower.report(folders, baseline="usem", out=tmp_path)
    assert "differences from usem, SINR threshold 35 dB" in page.read_text()
    assert len(table(page, "differences")) == 2


def test_filtered_results_report_only_their_rows(swept, no_drawing, table, tmp_path):
    page = windflower.report(swept[(swept[THRESHOLD] == 35) & (swept.seed < 3)], out=tmp_path)
    means = [(row["policy.scheduler"], row["Seeds"]) for row in table(page, "means")]
    assert means == [("usem", "3"), ("round-robin", "3")]
    with pytest.raises(windflower.UserError, match="folder column"):
        windflower.report(swept[["seed"]])


def test_a_new_comparison_drops_the_old_ones_files_and_no_others(swept, no_drawing, tmp_path):
    files = windflower.report(swept, out=tmp_path).parent / "report-files"
    (files / "mine.tex").write_text("mine")
    assert (files / "differences.tex").exists()
    windflower.report(rows_of(swept, "usem", 35), out=tmp_path)
    left = {path.stem.removesuffix("-float") for path in files.glob("*.tex")}
    assert left == {"means", "target", "simplifications", "mine"}
