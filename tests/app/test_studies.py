"""Each row of the manual's table of studies runs, read from the page itself."""

import re
from pathlib import Path

import pytest

import windflower
from windflower.commands.options import overrides

PAGE = Path(__file__).parents[2] / "docs/studies.md"
TABLE = PAGE.read_text(encoding="utf-8").partition("| Study |")[2].partition("\n\n")[0]
ROWS = [[cell.strip() for cell in line.split("|")[1:4]] for line in TABLE.splitlines()[2:]]


def test_the_table_is_found():
    assert len(ROWS) > 15


@pytest.mark.parametrize(("study", "preset", "keys"), ROWS, ids=[row[0] for row in ROWS])
def test_a_kind_of_study_runs_and_learns(run, study, preset, keys):
    changes = overrides(re.findall("`(.*?)`", keys))
    finished = run(
        preset.strip("`") or {}, changes | {"rounds": 40 if "timing.buffer=1" in keys else 4}
    )
    assert finished.summary["delivered"] and finished.summary["final_accuracy"] > 0.2
    assert finished.rounds.test_loss.iloc[-1] < 5  # too high a learning rate still passes 20%
    assert not [note for note in finished.summary["notes"] if "no effect" in note]


@pytest.mark.slow
def test_buffered_rounds_reach_the_manuals_target_sooner(tmp_path):
    study = PAGE.parents[1] / "examples/studies/buffered.toml"
    results = windflower.sweep(study, seeds=4, out=tmp_path, jobs=1, report=False)
    tables = [windflower.load(tmp_path / folder).rounds for folder in results.folder]
    results["s"] = [each.elapsed_s[each.test_accuracy >= 0.87].min() for each in tables]
    took_s = results.pivot(index="seed", columns="case", values="s")
    assert (took_s.Buffered < took_s.Synchronous).all()
