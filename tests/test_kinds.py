"""A new kind is one file and one row. Each is taken from the manual, and added to a copy of the package."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support import ROOT

RECIPE = (
    r"(?s)### An? {}\n.*?`(hpcflow/\S+\.py)`:\n\n```python\n(.*?)```\n\n"
    r"Its row, in `(\w+)` of `(\S+)`:\n\n```text\n(.*?)```"
)


@pytest.fixture
def extended(laptop, tmp_path):
    """Call it with a heading of the page. It gives a shell whose hpcflow has that kind too."""
    copy = tmp_path / "copy"
    for name in "hpcflow", "jobscripts", "site_configs":
        shutil.copytree(ROOT / name, copy / name)

    def add(kind):
        page = (ROOT / "docs/how-to/contribute.md").read_text()
        new, source, table, home, row = re.search(RECIPE.format(kind), page).groups()
        assert not (copy / new).exists()
        assert row.count("\n") == 1
        (copy / new).write_text(source)
        (copy / home).write_text((copy / home).read_text().replace(f"\n{table} = {{\n", f"\n{table} = {{\n    {row}"))
        return laptop.changed(PYTHONPATH=copy)

    return add


@pytest.mark.full
def test_a_new_scheduler_runs_a_job_and_its_failure_is_explained_and_resumed(laptop, extended):
    Path("site.toml").write_text('extends = "local"\nscheduler = "inline"')
    Path("train.py").write_text("import os\nassert os.environ['HPCFLOW_ATTEMPT'] != 'attempt_1'\nprint('loss=0.5')")
    words = [
        "hpcflow",
        "run",
        "train.py",
        "--cluster",
        "site.toml",
        "--workers-per-node",
        "2",
        "--out",
        "run",
        "--wait",
    ]
    assert "scheduler" in laptop(*words, status=2).stderr
    shell = extended("scheduler")
    assert "python-exception" in shell(*words, status=1).stderr
    shell("hpcflow", "resume", "--wait")
    (row,) = shell.summary("run", "run")
    assert (row["state"], row["attempt"], row["workers"], row["loss"]) == ("completed", 2, 2, 0.5)
    assert row["job_id"].startswith("inline-")


@pytest.mark.full
def test_a_new_engine_joins_a_scripts_ranks(laptop, extended, worker_environment):
    Path("train.py").write_text("from mpi4py import MPI\nprint(f'total={MPI.COMM_WORLD.allreduce(1)}')")
    words = ["train.py", "--engine", "mpi", "--workers-per-node", "2"]
    assert "--engine" in laptop("hpcflow", "run", *words, status=2).stderr
    shell = extended("engine")
    shell("hpcflow", "run", *words, "--venv", worker_environment, "--out", "run")
    assert [row["total"] for row in shell.summary("run")] == [2, 2]
    shell("hpcflow", "render", *words, "--out", "built")
    recipe = json.loads(Path("built/plan.json").read_text())["recipe"]
    assert (recipe["packages"][-1], recipe["horovod"]) == ("mpi4py", None)
    assert "compiling" not in Path("built/setup.sh").read_text()


def test_a_new_workload_checks_its_arguments_and_runs(laptop, extended):
    assert "unknown workload" in laptop("hpcflow", "run", "count", status=2).stderr
    shell = extended("workload")
    assert "0 is not between 1 and" in shell("hpcflow", "run", "count", "--to", "0", status=2).stderr
    shell("hpcflow", "run", "count", "--to", "100", "--out", "run")
    assert [row["total"] for row in shell.summary("run")] == [5050]
