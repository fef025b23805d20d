"""The scripts that each shipped site gets, so that a change to them shows in review.

After one that is meant: HPCFLOW_TESTS_RECORD=1 pytest tests/release/test_recorded_scripts.py
"""

import os
from pathlib import Path

import pytest

import hpcflow
from hpcflow.shipped import SITE_CONFIGS

RECORDED = Path(__file__).with_name("scripts")
JOBS = {
    path.stem: ("mnist", {"cluster": path.stem, "account": "PAS1234"}) for path in sorted(SITE_CONFIGS.glob("*.toml"))
}
JOBS |= {
    "with-venv": ("train.py", {"cluster": "pitzer-rhel9", "nodes": 2, "venv": "~/env", "env": ["A=1", "HOME"]}),
    "with-conda": ("train.py", {"cluster": "pitzer-rhel9", "conda": "mine", "requirements": "requirements.txt"}),
    "with-apptainer": ("train.py", {"cluster": "pitzer-rhel9", "image": "lab/tf:1", "resumable": True}),
    "with-tf-engine": ("train.py", {"cluster": "local", "engine": "tf", "workers_per_node": 2}),
}


@pytest.mark.parametrize("name", JOBS)
def test_the_scripts_are_those_on_record(name):
    Path("train.py").touch()
    Path("requirements.txt").write_text("tqdm")
    workload, options = JOBS[name]
    folder = hpcflow.render(workload, **options).path
    scripts = [folder / "job.txt", *sorted(folder.glob("*.sh"))]
    text = "\n".join(f"==> {script.name} <==\n{script.read_text()}" for script in scripts)
    if os.environ.get("HPCFLOW_TESTS_RECORD"):
        (RECORDED / f"{name}.txt").write_text(text)
    assert text == (RECORDED / f"{name}.txt").read_text()
