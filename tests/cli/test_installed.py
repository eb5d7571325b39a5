"""The installed package works outside its checkout. It uses the dependencies of the test environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import TINY_RUN_OVERRIDES

from targi.files import PROJECT_ROOT


def run_program(*command, **options):
    process = subprocess.run([str(argument) for argument in command], capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("source", [pytest.param("wheel", marks=pytest.mark.slow), "git"])
def test_installed_package_runs_training(source):
    for name in ("src", "conf", "multirun"):
        shutil.copytree(PROJECT_ROOT / name, Path("project", name), ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT_ROOT / name, "project")
    if source == "wheel":
        run_program(sys.executable, "-m", "build", "--no-isolation", "project")  # builds the wheel from an sdist
        (package,) = Path("project/dist").glob("*.whl")
        overrides = TINY_RUN_OVERRIDES
    else:
        for arguments in ("init", "add .", "-c user.name=t -c user.email=t@example.org commit -m all"):
            run_program("git", *arguments.split(), cwd="project")
        package = f"git+{Path('project').absolute().as_uri()}"
        overrides = ["multirun=baselines", "dataset=synthetic", "model=popularity"]
    pip_flags = ["--no-index", "--no-deps", "--no-build-isolation", "--target", "site"]
    run_program(sys.executable, "-m", "pip", "install", *pip_flags, package)
    shutil.rmtree("project")

    environment = os.environ | {"PYTHONPATH": str(Path("site").absolute())}
    code = "import targi, targi.files; targi.load_model(); print(targi.files.PROJECT_ROOT)"
    assert run_program(sys.executable, "-c", code, env=environment).strip() == str(Path("site/targi").resolve())
    run_program("site/bin/targi", "train", *overrides, env=environment)
    assert list(Path("outputs").rglob("results.json"))
