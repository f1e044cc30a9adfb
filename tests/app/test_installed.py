"""Windflower as users install it, in a folder whose files bear its packages' names."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def call(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "engines"), [("wheel", ["local", "flower"]), ("git", ["local"])]
)
def test_it_runs_outside_the_checkout(tmp_path, source, engines):
    copy, venv, work = tmp_path / "copy", tmp_path / "a venv", tmp_path / "my work"
    for name in call("git", "ls-files", "-z", cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)

    # The new environment borrows the dependencies. A .pth file does not run the .pth files of the
    # folder that it names, so the editable checkout stays out of sight.
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin" / "python"
    packages = Path(sysconfig.get_path("purelib", vars={"base": venv}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = "--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check"
    if source == "wheel":
        call(python, "-m", "pip", "wheel", *offline, "--wheel-dir", tmp_path, copy)
        (requirement,) = tmp_path.glob("windflower-*.whl")
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@localhost"
        for words in ["init"], ["add", "."], [*author, "commit", "-m", "Copy"]:
            call("git", *words, cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    call(python, "-m", "pip", "install", *offline, "--ignore-installed", requirement)
    shutil.rmtree(copy)

    work.mkdir()
    for name in "server", "client", "radio", "runtime", "app", "core", "learning":
        (work / f"{name}.py").write_text("raise SystemExit('the wrong module')\n")
    (work / "mine.py").write_text(
        "import windflower\n"
        "def everyone(view, state):\n"
        f"    assert windflower.__file__.startswith({str(packages)!r})\n"
        "    return view.online\n"
    )
    changes = (
        "rounds=5",
        "network.devices=2",
        "task.stacked=false",
        "policy.scheduler=mine.py:everyone",
    )
    options = [word for change in changes for word in ("--set", change)]
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    for engine in engines:
        words = "run", *options, "--engine", engine, "--out", engine
        call(venv / "bin" / "windflower", *words, cwd=work, env=env | {"PATH": os.defpath})
        assert (work / engine / "report.html").exists()
    for name in ("devices.csv", "model.safetensors") if "flower" in engines else ():
        assert (work / "local" / name).read_bytes() == (work / "flower" / name).read_bytes()
