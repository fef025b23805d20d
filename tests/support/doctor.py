"""What the doctor's tests share."""

import json
from pathlib import Path

from support import SUPPORT, assert_one_model

CAMPUS = SUPPORT / "campus.toml"


def examine(shell, wrong="", *options, status=3, base=CAMPUS):
    """The report on a site that is `wrong` in that way, with its rungs by name. Without GPUs, the best status is 3."""
    Path("given.toml").write_text(f'extends = "{base}"\n{wrong}')
    before = Path("given.toml").read_bytes()
    result = shell("hpcflow", "doctor", "--cluster", "given.toml", "--json", *options, status=status)
    print(result.stderr)
    assert Path("given.toml").read_bytes() == before
    assert shell("squeue", "--noheader", "--states=PENDING,RUNNING").stdout == ""
    report = json.loads(result.stdout)
    return report | {"rungs": {rung["name"]: rung for rung in report["rungs"]}, "shown": result.stderr}


def states(report):
    return {name: rung["state"] for name, rung in report["rungs"].items()}


def assert_trains_on_two_nodes(shell, site_file):
    words = ["--nodes", "2", "--wait", "--out", "run", "--", "--epochs", "1"]
    shell("hpcflow", "run", "mnist", "--cluster", site_file, *words)
    assert_one_model("run", 2)
    assert len({row["host"] for row in shell.summary("run")}) == 2
