"""Real sbatch, on a login node whose controller is not running."""

import os
import socket
from pathlib import Path

import pytest
from support import Shell, need_slurm


@pytest.mark.full
@pytest.mark.parametrize("options", [["--dry-run"], []])
def test_the_controller_is_blamed_and_not_the_account(options):
    need_slurm()
    Path("train.py").write_text("print(1)")
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        port = unanswered.getsockname()[1]
        Path("slurm.conf").write_text(
            f"ClusterName=owens\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={port}\nMessageTimeout=1\n"
            "SelectType=select/cons_tres\nGresTypes=gpu\n"
        )
        shell = Shell(dict(os.environ)).changed(SLURM_CONF=Path("slurm.conf").absolute())
        said = shell("hpcflow", "run", "train.py", "--cluster", "owens", *options, status=3).stderr
    error = said.rpartition("\nerror: ")[2]
    assert "Slurm's controller did not answer" in error and "scontrol ping" in error
    assert "--account" not in error
