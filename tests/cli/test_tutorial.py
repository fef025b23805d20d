"""The tutorial is typed into one terminal, from a fresh clone, as a new user would type it."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from support import ROOT, need_slurm
from support.manual import IN_A_CLONE, LESSONS, PAGES, lines

pytestmark = [pytest.mark.full, pytest.mark.timeout(2400)]

FAILS_ON_PURPOSE = (
    "hpcflow run train.py --out first-try",
    "hpcflow why",
    "hpcflow run train.py --nodes 2 --gpus-per-node 8",
)


def typed(commands, folder, home):
    """Each command's exit status, and all that they printed. A shell that one of them opens reads the rest."""
    # The two changes: a test may not install Debian's packages, and it has to be told where MNIST is.
    commands = [line.replace("sudo apt-get", "apt-get --simulate") for line in commands]
    commands = [line.replace("MNIST_FOLDER", os.environ.get("HPCFLOW_TESTS_MNIST", ".")) for line in commands]
    script = "".join(f'{line}\necho "status of {number}: $?"\n' for number, line in enumerate(commands))
    variables = os.environ | {"HOME": str(home), "SHELL": "bash", "PYENV_ROOT": str(Path.home() / ".pyenv")}
    variables["PIP_REQUIRE_VIRTUALENV"] = "1"  # No page's command may change this computer's own Python.
    said = subprocess.run(
        ["bash"], input=script, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout
    return {commands[int(number)]: int(status) for number, status in re.findall(r"status of (\d+): (\d+)", said)}, said


@pytest.fixture
def clone(laptop):
    laptop("git", "clone", ROOT, "clone")
    return Path("clone").absolute()


def test_a_new_user_goes_from_a_laptop_to_two_nodes_a_time_limit_and_a_sweep(laptop, clone):
    need_slurm()
    commands = [line for page in LESSONS for line in lines(page, "sh")]
    statuses, said = typed(commands, clone, Path.cwd())
    assert len(statuses) == len(set(commands)), said
    assert [line for line, status in statuses.items() if bool(status) != line.startswith(FAILS_ON_PURPOSE)] == [], said

    workers = laptop.summary("digits/two-nodes")
    assert len({row["loss"] for row in workers}) == 1 and len(workers) == 2
    assert Path("digits/long/attempt_2").is_dir()
    assert [row["epoch"] for row in laptop.summary("digits/long", "epoch")] == list(range(1, 2001))
    best = json.loads(laptop("hpcflow", "summary", "digits/rates", "--best", "val_loss", "--format", "json").stdout)[0]
    assert Path(best["folder"], "work/model.keras").is_file()


def test_the_commands_for_those_who_change_hpcflow_run_in_a_clone(clone, full_mnist):
    shown = [line for page in PAGES if page not in LESSONS for line in lines(page, "sh")]
    # The README's two commands are run by test_installed.py and .ci/run. These pages assume the second one's venv.
    install, test = lines(PAGES[0], "sh")[:2]
    first = [test.rpartition(" && ")[0], "source .venv/bin/activate"]
    theirs = [line for line in shown if line.startswith(IN_A_CLONE) and line not in (install, test)]
    commands = list(dict.fromkeys([*first, *theirs]))
    statuses, said = typed(commands, clone, Path.cwd())
    assert list(statuses.values()) == [0] * len(commands), said
