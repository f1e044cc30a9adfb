import importlib
import os
import signal
import subprocess
import sys
import time
import types

import numpy as np
import pandas as pd
import psutil
import pytest

import windflower
from windflower.server.record.recorder import recording
from windflower.server.round.federation import Federation

RADIO = {"task.model": "none", "rounds": 20}


@pytest.fixture
def sweep(tmp_path):
    def sweep(scenario="usem-svm", **options):
        defaults = {"set": RADIO, "out": tmp_path / "sweep", "jobs": 1, "report": False}
        return windflower.sweep(scenario, **defaults | options)

    return sweep


def stored(results, name):
    return [(results.attrs["folder"] / folder / name).read_bytes() for folder in results.folder]


def test_a_grid_runs_every_combination_on_the_same_worlds(sweep):
    vary = {"policy.scheduler": ["usem", "random"], "link.sinr_threshold_db": range(10, 40, 20)}
    results = sweep(vary=vary, seeds=3)
    assert len(results.drop_duplicates([*vary, "seed"])) == len(results) == 12
    assert results.groupby("seed").harvested_j.nunique().tolist() == [1, 1, 1]
    assert results.harvested_j.nunique() == 3
    saved = pd.read_csv(results.attrs["folder"] / "results.csv")
    assert saved.energy_j.tolist() == pytest.approx(results.energy_j.tolist(), rel=1e-12)


@pytest.mark.parametrize("preset", ["usem-svm", "usem-cnn"])
def test_results_depend_neither_on_jobs_nor_on_being_in_a_sweep(sweep, run, tmp_path, preset):
    changes = {"rounds": 12, "link.sinr_threshold_db": 35}
    one = sweep(preset, set=changes, seeds=9)
    two = sweep(preset, set=changes, seeds=9, jobs=2, out=tmp_path / "two")
    alone = run(preset, changes | {"seed": 4})
    for name in "devices.csv", "model.safetensors":
        assert stored(one, name) == stored(two, name)
        assert stored(one, name)[4] == (alone.path / name).read_bytes()


def test_a_second_start_runs_only_what_is_missing_or_has_changed(sweep, tmp_path):
    (tmp_path / "mine.py").write_text("def f(view, state): return [0]")
    vary = {"policy.scheduler": ["usem", f"{tmp_path}/mine.py:f"]}
    first = sweep(vary=vary, seeds=2)
    (first.attrs["folder"] / first.folder[1] / "summary.json").unlink()
    (tmp_path / "mine.py").write_text("def f(view, state): return [0, 1]")
    second = sweep(vary=vary, seeds=2)
    assert (first.wall_s == second.wall_s).tolist() == [True, False, False, False]
    assert first.energy_j[1] == second.energy_j[1]
    assert (second.delivered[2:] > first.delivered[2:]).all()
    assert all(stored(first, "summary.json"))


def test_a_failing_or_crashing_run_spares_the_others(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os, windflower\n"
        "class Fussy(windflower.Scheduler):\n"
        "    def start(self, setup):\n"
        "        if setup.scenario.seed == 1: os._exit(1)\n"
        "        return {'x': 1 / (setup.scenario.seed - 2)}\n"
        "    def select(self, view, state): return view.online\n"
    )
    words = "sweep usem-svm --set task.model=none --set rounds=5 --seeds 9 --jobs 2 --out out"
    done = command(*words.split(), "--vary", "policy.scheduler=usem,mine.py:Fussy")
    errors = pd.read_csv(tmp_path / "out/results.csv").error.dropna()
    assert done.returncode == 1 and "16 of 18 finished" in done.stdout
    assert "process died" in errors[10] and "mine.py, line 5" in errors[11]
    assert (tmp_path / "out/report.html").exists()


def test_a_file_can_define_a_sweep_of_named_cases(sweep, tmp_path):
    (tmp_path / "study.toml").write_text(
        'extends = "usem-svm"\nseed = 7\n[sweep]\nseeds = 2\n'
        "[sweep.vary]\nnetwork.antennas = [16, 32]\n"
        '[sweep.cases."=1+1"]\npolicy.scheduler = "random"\npolicy.per_round = 2\n'
        "[sweep.cases.Plain]\n"
    )
    results = sweep(tmp_path / "study.toml")
    assert list(results.columns[:3]) == ["case", "network.antennas", "seed"]
    assert results.seed.tolist() == [7, 8] * 4
    assert (results.mean_scheduled <= 2).tolist() == [True] * 4 + [False] * 4
    assert "\n'=1+1," in (results.attrs["folder"] / "results.csv").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"network.antennas": [128, 4]}}, r"at most 4 devices.*network.antennas=4"),
        ({"vary": {"network.antenas": [128]}}, "did you mean 'antennas'"),
        ({"vary": {"network.receiver": "zf"}}, "give a list"),
        ({"vary": {"rounds": [5]}}, "both set and varied"),
        ({"vary": {"network.devices": [2, 2]}}, "twice"),
        ({"seeds": 10**9}, "1,000,000,000 runs"),
        ({"seeds": 0}, "0 runs"),
        ({"jobs": 0}, "1 or more"),
    ],
)
def test_a_bad_definition_is_refused_before_anything_is_written(sweep, tmp_path, options, message):
    with pytest.raises(windflower.UserError, match=message):
        sweep(**options)
    assert not list(tmp_path.iterdir())


def test_a_sweep_never_writes_over_a_run(sweep, radio):
    with pytest.raises(windflower.UserError, match="already holds a run"):
        sweep(out=radio({"rounds": 1}).path)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_data_plug_in_is_known_by_what_it_returns_now(sweep, run, tmp_path, jobs):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "def load():\n"
        "    x = np.loadtxt(__file__.replace('mine.py', 'x.txt'))\n"
        "    return x + np.random.normal(0, 0.01, 40), np.arange(40) % 2\n"
    )
    scenario = {"rounds": 5, "task.dataset": f"{tmp_path}/mine.py:load"}
    models = []
    for x in np.arange(40) % 2, -(np.arange(40) % 2):
        np.savetxt(tmp_path / "x.txt", x)
        results = sweep(scenario, set={}, seeds=2, jobs=jobs)
        models.append(stored(results, "model.safetensors")[0])
        assert models[-1] == (run(scenario).path / "model.safetensors").read_bytes()
        assert sweep(scenario, set={}, seeds=2).wall_s.equals(results.wall_s)
    assert models[0] != models[1]


@pytest.mark.parametrize("jobs", [1, 2])
def test_an_edited_module_is_run_again_as_it_now_is(sweep, tmp_path, monkeypatch, jobs):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)  # so that no worker is left from before the path changed
    delivered = []
    for chosen in [0], [0, 1, 2]:
        (tmp_path / f"edited_{jobs}.py").write_text(f"def f(view, state): return {chosen}")
        changes = RADIO | {"policy.scheduler": f"edited_{jobs}:f"}
        results = sweep(set=changes, seeds=2, jobs=jobs)
        assert sweep(set=changes, seeds=2).wall_s.equals(results.wall_s)
        delivered.append(results.delivered)
    assert (delivered[1] > delivered[0]).all()


def test_a_module_that_was_imported_before_its_edit_runs_as_saved(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    file, changes = tmp_path / "in_a_notebook.py", RADIO | {"policy.scheduler": "in_a_notebook:f"}
    file.write_text("def f(view, state): return [0]")
    importlib.import_module("in_a_notebook")
    for device in 1, 2:  # the same size, and in the same second
        file.write_text(f"def f(view, state): return [{device}]")
        assert set(run("usem-svm", changes).devices.query("status != 'idle'").device) == {device}
    for text, message in ("def g(view, state): ...", "has no 'f'"), ("1 / 0", "division"):
        file.write_text(text)
        for _ in range(2):
            with pytest.raises(windflower.UserError, match=message):
                run("usem-svm", changes)


def test_small_runs_finish_in_the_stack(sweep, monkeypatch):
    """A fault there would otherwise pass for slowness, since each run is then tried alone."""
    monkeypatch.delattr("windflower.sweeps.batch.run_locally")
    assert sweep(set={"rounds": 3}, seeds=8).error.isna().all()


def test_a_file_edited_during_a_sweep_never_passes_for_the_old_one(sweep, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def f(view, state):\n"
        "    with open(__file__, 'w') as file: file.write('def f(view, state): return [1]')\n"
        "    return [0]\n"
    )
    results = sweep(set=RADIO | {"policy.scheduler": f"{tmp_path}/mine.py:f"}, seeds=2)
    assert results.error.isna().tolist() == [True, False]
    assert "mine.py has changed since the sweep began" in results.error[1]


def test_a_second_sweep_is_refused_and_ctrl_c_leaves_the_first_ready_to_go_on(sweep, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pathlib, time, windflower\n"
        "class Slow(windflower.Scheduler):\n"
        "    def start(self, setup):\n"
        "        here = pathlib.Path(__file__).parent\n"
        "        (here / f'began{setup.scenario.seed}').touch()\n"
        "        while setup.scenario.seed and not (here / 'go').exists(): time.sleep(0.05)\n"
        "        return {}\n"
        "    def select(self, view, state): return view.online\n"
    )
    changes = RADIO | {"policy.scheduler": f"{tmp_path}/mine.py:Slow"}
    line = [sys.executable, "-P", "-m", "windflower", "sweep", "usem-svm", "--out", "sweep"]
    line += ["--seeds=2", "--jobs=2", *(f"--set={key}={value}" for key, value in changes.items())]
    with subprocess.Popen(
        line, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as first:
        try:
            assert first.stderr.readline().startswith("Run 1/2")
            while not (tmp_path / "began1").exists():
                time.sleep(0.05)
            with pytest.raises(windflower.UserError, match="still going"):
                sweep()
        finally:
            os.killpg(first.pid, signal.SIGINT)
            try:
                said = first.communicate(timeout=20)[1]
            finally:
                (tmp_path / "go").touch()
    assert first.returncode == 130 and "continues the sweep" in said and "Traceback" not in said
    assert sweep(set=changes, seeds=2).error.isna().all()


IMPORTS = {
    "at the top": "from {lib}.seats import N\ndef f(view, state): return range(N)",
    "in a function": "def f(view, state):\n    from {lib} import via\n    return range(via.N)",
    "by a computed name": "import importlib\nN = importlib.import_module('{lib}' + '_2').N\n"
    "def f(view, state): return range(N)",
}


@pytest.mark.parametrize(
    ("how", "plug_in", "jobs"),
    [
        ("at the top", "{lib}_main:f", 2),
        ("in a function", "{lib}_main.py:f", 1),
        ("by a computed name", "{lib}_main:f", 1),
    ],
)
@pytest.mark.slow
def test_a_run_is_known_by_all_that_its_plug_in_imports(
    sweep, tmp_path, monkeypatch, how, plug_in, jobs
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / (lib := how.replace(" ", "_"))).mkdir()
    (tmp_path / lib / "via.py").write_text("from .seats import N")
    (tmp_path / f"{lib}_2.py").write_text(f"from {lib}.via import N")
    (tmp_path / f"{lib}_main.py").write_text(IMPORTS[how].format(lib=lib))
    changes = RADIO | {"policy.scheduler": plug_in.format(lib=lib), "energy.battery": False}
    for seats in 2, 7:
        (tmp_path / lib / "seats.py").write_text(f"N = {seats}")
        results = sweep(set=changes, seeds=2, jobs=jobs)
        assert results.mean_scheduled.tolist() == [seats] * 2
        (tmp_path / lib / "unrelated.py").write_text(f"N = {seats}")
        assert sweep(set=changes, seeds=2).wall_s.equals(results.wall_s)


def test_a_figure_that_only_later_runs_have_gets_its_column(sweep):
    results = sweep(vary={"hierarchy.cloud_every": ["none", 2]})
    assert results.backhaul_j.notna().tolist() == [False, True]


def test_a_notebooks_own_function_is_known_by_its_code(sweep, monkeypatch):
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    changes = RADIO | {"policy.scheduler": "__main__:f", "energy.battery": False}
    for cell, seats in [
        ("N = 2\ndef g(): return range(N)\ndef f(view, state): return g()", 2),
        ("N = 3", 3),
        ("def g(): return range(N + 1)", 4),
    ]:
        exec(cell, vars(notebook))
        assert sweep(set=changes, seeds=2, jobs=2).mean_scheduled.tolist() == [seats] * 2


@pytest.mark.parametrize(
    "options",
    [
        {"set": {"network.antennas": 64}},
        {"set": {"network": {"antennas": 64}}},
        {"set": {"policy.scheduler": "random"}},
        {"vary": {"network.antennas": [32, 64]}},
    ],
)
def test_nothing_overrides_what_tells_cases_apart(sweep, options):
    cases = {"A": {"network.antennas": 16}, "B": {"policy.scheduler.pacer_rounds": 5}}
    scenario = {"extends": "usem-svm", "policy.scheduler": "oort", "sweep": {"cases": cases}}
    with pytest.raises(windflower.UserError, match="tells the cases apart"):
        sweep(scenario, **options)


@pytest.mark.slow
def test_a_sweep_replaces_its_own_report_and_no_other(sweep, tmp_path):
    options, folder = {"vary": {"network.antennas": [16, 32]}, "report": True}, tmp_path / "sweep"
    sweep(**options)
    sweep(**options, seeds=2)
    assert "4 runs" in (folder / "report.html").read_text()
    windflower.report(folder, baseline="32")
    chosen = {file: file.read_bytes() for file in folder.glob("report*/*")}
    sweep(**options, seeds=3)
    assert chosen and chosen == {file: file.read_bytes() for file in folder.glob("report*/*")}
    assert "6 runs" in (folder / "sweep-report/report.html").read_text()


def test_workers_take_the_gpus_in_turn_and_end_with_a_killed_sweep(sweep, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os, pathlib, time\n"
        "from windflower.learning.gpus import gpus_in_turn\n"
        "here = pathlib.Path(__file__).parent\n"
        "def f(view, state):\n"
        "    (here / f'gpu-{gpus_in_turn(2)[0]}-{os.getpid()}').touch()\n"
        "    while not (here / 'go').exists(): time.sleep(0.05)\n"
        "    return [0]\n"
    )
    changes = RADIO | {"policy.scheduler": f"{tmp_path}/mine.py:f"}
    line = [sys.executable, "-P", "-m", "windflower", "sweep", "usem-svm", "--out", "sweep"]
    line += ["--seeds=2", "--jobs=2", *(f"--set={key}={value}" for key, value in changes.items())]
    with subprocess.Popen(line, cwd=tmp_path) as first:
        try:
            while len(began := sorted(tmp_path.glob("gpu-*"))) < 2 and first.poll() is None:
                time.sleep(0.05)
            assert [each.name.split("-")[1] for each in began] == ["0", "1"]
            workers = [psutil.Process(int(each.name.split("-")[2])) for each in began]
            first.kill()
            left = psutil.wait_procs(workers, timeout=5)[1]
            assert all(each.status() == psutil.STATUS_ZOMBIE for each in left)
        finally:
            (tmp_path / "go").touch()
    assert sweep(set=changes, seeds=2).error.isna().all()


def test_a_testbed_plays_its_own_runs_and_never_takes_simulated_ones(
    sweep, lab, tmp_path, monkeypatch
):
    asked = []

    def submit(folder, superlink, advance):
        asked.append(superlink)
        with recording(folder, federation := Federation(folder.scenario()), "flower") as recorder:
            while not federation.finished:
                recorder.add(federation.close(federation.plan(), ()))

    monkeypatch.setattr("windflower.sweeps.devices.run_on_flower", submit)
    simulated = sweep(seeds=2)
    for _ in range(2):
        real = sweep(seeds=2, superlink="lab", jobs=None)
    assert asked == ["lab", "lab"] and not set(real.folder) & set(simulated.folder)
    assert stored(real, "devices.csv") == stored(simulated, "devices.csv")


def test_an_option_is_varied_for_the_policies_that_have_it(sweep):
    option, queue = "policy.scheduler.tradeoff", {"policy.scheduler": "drift-plus-penalty"}
    own = {"Ours": queue | {"vary": {option: [0.01, 9]}}}
    results = [
        sweep({"extends": "usem-svm", "sweep": {"cases": {"USEM": {}} | cases}}, vary=vary)
        for cases, vary in [(own, {}), ({"Ours": queue}, {option: [0.01, 9]})]
    ]
    results.append(sweep(vary={option: [0.01, 9], "policy.scheduler": ["usem", *queue.values()]}))
    for each in results:
        assert each[option].fillna(0).tolist() == [0, 0.01, 9]
        assert b"tradeoff = 9" in stored(each, "scenario.toml")[2]
        assert each.folder.tolist() == results[0].folder.tolist()
    with pytest.raises(windflower.UserError, match="tradeoff"):
        sweep(vary={option: [1, 2]})
    with pytest.raises(windflower.UserError, match="tells the cases apart"):
        sweep({"extends": "usem-svm", "sweep": {"cases": own}}, vary={option: [1, 2]})
