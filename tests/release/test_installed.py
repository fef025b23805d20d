"""hpcflow as users install it: outside the checkout, from a wheel or from git."""

import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT
from support.manual import PAGES, lines
from uv import find_uv_bin

pytestmark = pytest.mark.full


def python_3_13():
    found = [*Path.home().glob(".pyenv/versions/3.13.*/bin/python"), shutil.which("python3.13")]
    return found[0] or pytest.skip("needs Python 3.13")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job_runs_from_an_installed_copy(laptop, source):
    if source == "wheel":
        laptop(find_uv_bin(), "build", "--out-dir", "dist", ROOT)  # By way of the source archive.
        python, package = python_3_13(), next(Path("dist").glob("*.whl"))
    else:
        python, package = sys.executable, f"git+{ROOT.as_uri()}"
    laptop(python, "-m", "venv", "venv")
    laptop("venv/bin/pip", "install", package)
    assert "completed, 2 workers" in laptop("venv/bin/hpcflow", "run", "mnist", "--workers-per-node", "2").stdout
    laptop("venv/bin/hpcflow", "render", "mnist", "--cluster", "owens", "--out", "owens")
    assert "module load" in Path("owens/job.txt").read_text()
    assert list(Path("venv").glob("lib/*/site-packages/hpcflow/py.typed"))


def test_the_readmes_command_installs_and_trains_in_a_fresh_clone(laptop):
    laptop("git", "clone", ROOT, "clone")
    assert "completed, 2 workers" in laptop("bash", "-c", lines(PAGES[0], "sh")[0], cwd="clone").stdout
