"""Submitting a large project."""

import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measuring import HPCFLOW, Row, fresh, output, timed
from hpcflow.sandbox.cluster import sandbox


def _project(files: int, ending: str) -> Path:
    """Files of 1 kB, 100 to a folder, and a .gitignore of 100 patterns. Its 20 GB of data take no room."""
    top = fresh()
    (top / "train.py").write_text("import json")
    (top / "pyproject.toml").touch()
    (top / ".gitignore").write_text("".join(f"*.tmp{number}\nbuild{number}/\n" for number in range(50)))
    for number in range(files):
        path = top / "parts" / f"part_{number // 100}" / f"file_{number}{ending}"
        if number % 100 == 0:
            path.parent.mkdir(parents=True)
        path.write_text("x = 1\n" * 170)
    (top / "data").mkdir()
    for number in range(20):
        (top / "data" / f"{number}.tfrecord").touch()
        os.truncate(top / "data" / f"{number}.tfrecord", 10**9)
    return top


def large_project(_: Path) -> Iterator[Row]:
    with sandbox("owens") as variables:
        output("scontrol", "update", "PartitionName=debug", "State=DOWN", variables=variables)  # Nothing is to start.
        command = [*HPCFLOW, "run", "train.py", "--gpus-per-node", "0", "-p", "debug"]

        def submitted(top: Path) -> float:
            run = fresh()
            seconds = timed(*command, "--out", run, variables=variables, cwd=top)[0]
            if (run / "code" / "data").exists():
                sys.exit("the data was copied")
            shutil.rmtree(run)
            return seconds

        def copied(top: Path) -> float:
            target = fresh()
            seconds = timed("cp", "-r", top / "parts", target)[0]
            shutil.rmtree(target)
            return seconds

        def refused(top: Path) -> float:
            return timed("bash", "-c", '"$@"; (($? == 2))', "-", *command, variables=variables, cwd=top)[0]

        code = _project(50_000, ".py")
        ours = partial(submitted, code)
        yield Row(
            "`run`, with 50,000 files of code and 20 GB of data", ours, partial(copied, code), "at most 3", repeats=3
        )
        too_many = _project(500_000, ".py")
        yield Row("refusing ten times the files", partial(refused, too_many), ours, "at most 1", repeats=3)
        shutil.rmtree(too_many)
        small, large = (partial(submitted, _project(files, ".png")) for files in (50_000, 500_000))
        yield Row("`run`, with 500,000 images against 50,000", large, small, "at most 10", repeats=3)
