"""Small projects, laid out as people lay them out."""

import json
import subprocess
from pathlib import Path

TRAIN = """
import importlib.metadata, json, os, sys
from pathlib import Path
from hpcflow import worker

def main():
    top = Path(__file__).resolve().parents[2]
    print(json.dumps({
        "argv": sys.argv[1:],
        "python": os.popen("python -c 'import sys; print(sys.prefix)'").read().strip() == sys.prefix,
        "version": importlib.metadata.version("lab"),
        "relative": open("configs/exp.yaml").read(),
        "beside": (top / "configs/exp.yaml").read_text(),
        "copied": top.name == "code",
    }))
    worker.log(loss=0.5)
    Path("result.txt").write_text("done")

if __name__ == "__main__":
    main()
"""
PYPROJECT = '[project]\nname = "lab"\nversion = "1.2"\n[project.scripts]\nlab-train = "lab.train:main"\n'


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def notebook(*cells, parameters=None):
    tagged = [(parameters, ["parameters"])] if parameters else []
    listed = [
        {"cell_type": "code", "source": code, "metadata": {"tags": tags}, "outputs": [], "execution_count": None}
        for code, tags in [*tagged, *((code, []) for code in cells)]
    ]
    return json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": listed})


def lab():
    """With a src/ layout, and every way to start it."""
    write(
        {
            "pyproject.toml": PYPROJECT,
            "src/lab/__init__.py": "",
            "src/lab/train.py": TRAIN,
            "configs/exp.yaml": "lr: 1",
            "scripts/go.py": "from lab.train import main\nmain()",
            "scripts/run.sh": 'set -e\ncd "$(dirname "$0")/.."\npython scripts/go.py "$@" | tee /dev/null\n',
            "notebooks/go.ipynb": notebook("import sys, lab.train\nsys.argv\nlab.train.main()"),
        }
    )


def git(*words):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@localhost", *words]
    return subprocess.check_output(command, text=True).strip()


def commit_all():
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "x")


def plan_of(run):
    return json.loads(Path(run, "plan.json").read_text())
