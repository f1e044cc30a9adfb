"""The manual and the examples do what they say."""

import doctest
import multiprocessing
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import windflower
from tests.manual import BLOCKS, PAGES, ROOT, Place, blocks

GENERATED = {"api.md", "figures.md", "scenarios.md"}
MAX_WORDS = 28_993  # the length of the manual of 0.1.0
COMMAND = re.compile(r"(windflower|python \S+\.py)( [^$`|&;<>*~]*)?")
READERS_FILES = {
    "titanic.csv": "Survived,Age,Cabin\n" + 20 * "0,22,\n1,38,C85\n",
    "fingerprints.csv": "x_m,y_m,rssi_dbm\n" + 20 * "0,1,-60\n2,3,-70\n",
}
IN_THE_PROSE = {"benchmark.md": "windflower bench case.toml --quick --world air"}
"""Commands that use a page's file, where the page has them only in a table or a sentence."""
PUBLIC = sorted(windflower._HOMES)
PRELOADED = ["cli", "runs", "sweeps.study", "reports.api", "learning.training.neural"]


@pytest.fixture(scope="module")
def warm():
    """Makes processes that have their imports already. On one core, a sweep starts no workers."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"windflower.{module}" for module in PRELOADED])
    yield context
    os.sched_setaffinity(0, cores)


@pytest.fixture
def shell(warm, tmp_path, monkeypatch):
    """Runs commands in an empty folder. What needs no shell gets a warm process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def shell(script):
        lines = [line for line in script.replace("\\\n", " ").splitlines() if line]
        if not all(map(COMMAND.fullmatch, lines)):
            subprocess.run(["bash", "-ec", script], check=True)
            return
        for line in lines:
            program, *words = shlex.split(line, comments=True)
            with monkeypatch.context() as patch:  # the process takes its folder, path and argv
                if program == "python":
                    target, argv = runpy.run_path, words
                    patch.syspath_prepend(Path(words[0]).resolve().parent)
                else:
                    target, argv = runpy.run_module, [program, *words]
                patch.setattr(sys, "argv", argv)
                process = warm.Process(target=target, args=(argv[0], None, "__main__"))
                process.start()
            process.join()
            assert process.exitcode == 0, line

    return shell


def test_the_scenario_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs/generate_reference.py"))
    assert generator["page"]() == generator["PAGE"].read_text(encoding="utf-8")


def test_the_reference_marks_the_keys_that_take_a_list():
    page = (ROOT / "docs/scenarios.md").read_text(encoding="utf-8")
    marked = set(re.findall(r"^\| `(\w+)` .*\*Per device\.\*", page, re.MULTILINE))
    assert {"battery_capacity_j", "samples_per_device", "budget_j"} <= marked
    assert not {"antennas", "classes"} & marked


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_manual_stays_short():
    words = {page.name: len(page.read_text().split()) for page in PAGES}
    assert sum(count for name, count in words.items() if name not in GENERATED) < MAX_WORDS, words


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"^- `(\w+)`$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == PUBLIC
    assert all(getattr(windflower, name).__doc__ for name in PUBLIC)


@pytest.mark.parametrize(
    "name", [name for name in PUBLIC if ">>>" in (getattr(windflower, name).__doc__ or "")]
)
def test_a_docstrings_example_holds(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"windflower": windflower, "__name__": "__main__"}
    example = doctest.DocTestParser().get_doctest(
        getattr(windflower, name).__doc__, names, name, None, 0
    )
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed


def test_every_block_but_plain_text_has_a_place_that_runs_it():
    assert [each for each in BLOCKS if not each.place and each.language != "text"] == []
    assert all(map(blocks, Place))
    assert 2 * len(BLOCKS) == sum(page.read_text().count("```") for page in PAGES)


def test_the_readme_still_has_the_commands_that_ci_relies_on():
    assert re.findall(r"(?m)^make \w+", blocks(Place.CHECKOUT)[0].code) == ["make run", "make test"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_saved_file_is_used(page):
    found = blocks(Place.EMPTY_FOLDER, page.name)
    for index, block in enumerate(found, 1):
        later = "".join(each.code for each in found[index:]) + IN_THE_PROSE.get(page.name, "")
        assert not block.file or block.file in later or f"from {Path(block.file).stem} " in later


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted({each.page for each in blocks(Place.EMPTY_FOLDER)}))
def test_a_page_can_be_followed_in_an_empty_folder(shell, page):
    """A block that starts with a file's name is saved. Other TOML is loaded, and code is run."""
    for block in blocks(Place.EMPTY_FOLDER, page):
        language, code = block.language, block.code
        for name in filter(code.__contains__, READERS_FILES):
            Path(name).write_text(READERS_FILES[name])
        if block.file:
            block.save(Path())
        elif language == "sh":
            shell(code)
        elif language == "python":
            Path("snippet.py").write_text(code)
            shell("python snippet.py")
        elif language == "toml":
            Path("snippet.toml").write_text(code)
            Path("snippet.py").write_text(
                "import windflower\nwindflower.load_scenario('snippet.toml')"
            )
            shell("python snippet.py")
    shell(IN_THE_PROSE.get(page, ""))


@pytest.mark.slow
@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples").glob("*.*")), ids=lambda path: path.name
)
def test_an_example_runs(shell, example):
    """Those in studies/ are left out: they take long, or download their data."""
    program = "python" if example.suffix == ".py" else "windflower run"
    shell(f"{program} {shlex.quote(str(example))}" + " 2000" * (example.name == "agent.py"))
    assert list(Path().rglob("report.html"))
