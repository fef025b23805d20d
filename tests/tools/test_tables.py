import csv
import subprocess
import sys
from pathlib import Path

import compatibility_page
import pytest
from support import ROOT

from hpcflow.compat import tables

SCRIPT = [sys.executable, ROOT / "tools" / "add_tensorflow.py"]


def test_the_docs_page_is_what_the_tables_make():
    assert compatibility_page.PAGE.read_text() == compatibility_page.page(), "run tools/compatibility_page.py"


def test_every_release_runs_on_the_toolkit_that_it_was_built_on():
    assert all(build.cuda in tables.toolkits_for(build) for build in tables.builds().values())


def test_what_is_no_wheel_is_refused():
    Path("x.whl").write_text("x")
    result = subprocess.run([*SCRIPT, "x.whl"], capture_output=True, text=True)
    assert (result.returncode, result.stderr[:23]) == (1, "error: cannot use x.whl")


@pytest.mark.full
@pytest.mark.parametrize("version", ["2.19.0", "2.22.0"])
def test_a_row_that_is_taken_out_comes_back_from_its_wheel(version):
    pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:", "--python-version=3.11"]
    subprocess.run([*pip, f"tensorflow=={version}"], check=True)
    lines = (tables.DATA / "tensorflow.csv").read_text().splitlines(keepends=True)
    Path("table.csv").write_text("".join(line for line in lines if not line.startswith(version[:4] + ",")))
    subprocess.run([*SCRIPT, *Path().glob("*.whl"), "--table", "table.csv"], check=True)
    rows = list(csv.DictReader(Path("table.csv").read_text().splitlines()))
    assert [row | {"remark": ""} for row in rows] == [row | {"remark": ""} for row in tables.rows("tensorflow")]
