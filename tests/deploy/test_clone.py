"""The manual's blocks that need a clone or a Flower app, each page on a host of its own."""

import shutil

import pytest

import windflower
from tests.manual import ROOT, Place, blocks

pytestmark = pytest.mark.slow


def apply(block, folder):
    """Change a file as a `diff` block shows. `...` stands between two places."""
    path = folder / block.file
    text = path.read_text()
    for change in block.code.partition("\n")[2].split("...\n"):
        lines = change.splitlines()
        old, new = ("\n".join(each[1:] for each in lines if each[0] != sign) for sign in "+-")
        assert text.count(old) == 1, change
        text = text.replace(old, new)
    path.write_text(text)


def follow(host, chosen):
    output = ""
    for block in chosen:
        if block.language == "diff":
            apply(block, host.folder)
        elif block.file:
            block.save(host.folder)
        else:
            output += host.type(block.code)
    return output


def test_the_tutorial_installs_the_command(hosts):
    host = hosts["pi-a"]
    clone = host.folder = host.clone()
    follow(host, blocks(Place.NEW_CLONE, "quickstart.md"))
    assert host.run("command -v windflower").strip() == str(clone / ".venv/bin/windflower")
    assert "usem-svm" in host.run("windflower show")


def test_a_clone_can_be_extended(hosts):
    host = hosts["pi-b"]
    clone = host.folder = host.clone()
    follow(host, [each for each in blocks(Place.NEW_CLONE) if each.page != "quickstart.md"])
    reference = (clone / "docs/scenarios.md").read_text()
    assert "The devices with the most energy above a reserve." in reference
    assert "guarded" in reference
    (run,) = (clone / "runs").iterdir()
    assert 'access = "guarded"' in (run / "scenario.toml").read_text()
    assert (run / "report.html").exists()


def test_flowers_own_command_runs_an_app_and_a_scenario(hosts):
    """`flwr run` exits 0 whatever becomes of a run, so its folders are checked."""
    host = hosts["server"]
    (host.home / "ray_bootstrap_config.yaml").write_text("{}")  # Ray then probes no address
    app = host.folder = shutil.copytree(ROOT / "examples/flower-pytorch", host.home / "app")
    *own, stock = blocks(Place.FLOWER)
    output = follow(host, own)
    assert (app / "runs/mine/report.html").exists(), output
    assert windflower.load(app / "runs/mine").summary["rounds"] == 30

    host.folder = host.home / "checkout"
    host.folder.mkdir()
    for name in "pyproject.toml", "LICENSE":
        shutil.copy(ROOT / name, host.folder)
    output = follow(host, [stock])
    assert (host.folder / "runs/flwr/summary.json").exists(), output
    assert windflower.load(host.folder / "runs/flwr").summary["rounds"] == 20
