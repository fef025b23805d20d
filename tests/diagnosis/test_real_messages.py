"""Faults made for real with this machine's shell, Python and Slurm."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.logs import why

THREADS = "import threading; threading.stack_size(2**30); threading.Thread().start()"
# The script, its cause, and a part of the fix.
SCRIPTS = [
    ("ulimit -n 20; python -c 'held = [open(\"job.sh\") for _ in range(30)]'", "too-many-open-files", "ulimit -n"),
    (f"ulimit -v 500000; python -c '{THREADS}'", "thread-limit", "ulimit -u"),
    ("ulimit -v 500000; python -c 'bytearray(2**30)'", "host-out-of-memory", "--mem"),
    ("ulimit -f 1; head -c 9999 /dev/zero > big; echo done", "disk-quota", "ulimit -f"),
    ("ulimit -St 1; python -c 'while True: pass'; echo done", "time-limit", "ulimit -t"),
    ("echo weights > /dev/full", "disk-quota", "quota -s"),
    ("python -c 'import os; os.kill(os.getpid(), 9)'; python -c 'open(\"w.h5\")'", "host-out-of-memory", "--mem"),
    ("python -c 'import os; os.kill(os.getpid(), 4)'; echo done", "illegal-instruction", "--constraint"),
    ("PATH=/none; conda activate reef; echo done", "conda-not-activated", "conda.sh"),
    ("PATH=/none; conda activate reef; python -c 'import reefnet'", "python-import-error", "conda.sh"),
    ("PATH=/none; module load cuda", "module-not-found", "bash -l"),
    ("fit_tiles --epochs 3; echo done", "file-not-found", "Load its module"),
    ("cd tiles; python fit.py", "file-not-found", "working directory"),
    ("touch fit.py; ./fit.py", "permission-denied", "chmod +x"),
    ("if true; then\necho fi", "shell-error", "bash -n"),
    ("set -u; echo $TILES", "shell-error", "bash -n"),
    ("echo one\r\n\r\necho two\r\n", "shell-error", "sed -i"),
    ("python -c 'import gzip; gzip.open(\"job.sh\").read()'", "corrupt-data", "download"),
    ("python -c 'import argparse; argparse.ArgumentParser().parse_args()' --lr", "python-exception", "command line"),
]


@pytest.mark.parametrize(("script", "cause", "fix"), SCRIPTS)
def test_what_a_real_script_prints_gets_its_cause(script, cause, fix):
    Path("job.sh").write_text(script.replace("python ", f"{sys.executable} "))
    command = ["bash", "job.sh"]
    found = why(
        subprocess.run(command, env={"PATH": "/usr/bin:/bin"}, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
    )
    assert found.cause == cause and fix in found.fix


@pytest.mark.full
@pytest.mark.parametrize(
    ("words", "cause", "fix"),
    [
        (["sbatch", "--partition=nowhere", "--wrap=true"], "submission-refused", "sinfo"),
        (["sbatch", "--mem=900T", "--wrap=true"], "submission-refused", "sinfo"),
        (["sbatch", "--gpus-per-node=99", "--wrap=true"], "submission-refused", "sinfo"),
        (["sbatch", "--walltime=1", "--wrap=true"], "submission-refused", "--test-only"),
        (["sbatch", "nothing.sh"], "submission-refused", "#!/bin/bash"),
        (["salloc", "--ntasks=1", "srun", "--ntasks=1", "--cpus-per-task=99", "true"], "step-too-large", "#SBATCH"),
        (["salloc", "--nodes=1", "srun", "--nodes=2", "true"], "step-too-large", "#SBATCH"),
        (["srun", "fit_tiles"], "file-not-found", "full path"),
    ],
)
def test_what_a_real_slurm_refuses_gets_its_cause(owens, words, cause, fix):
    found = why(owens(*words, status=None).stderr)
    assert found.cause == cause and fix in found.fix
