"""python -m benchmarks MNIST_FOLDER [NAME...] prints the rows of docs/reference/benchmarks.md.

Run it on an idle machine.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import building, distributing, large_jobs, launching, projects, reporting, training

GROUPS = [training.cnn, training.softmax, training.scaling, launching.supervising, launching.submitting]
GROUPS += [launching.start_up, launching.summary, launching.pool, training.pipeline, launching.diagnosis]
GROUPS += [reporting.printed, reporting.report]
GROUPS += [projects.large_project, distributing.distribute, distributing.distribute_alone]
GROUPS += [building.first_mnist, building.first_script, building.second_environment]
GROUPS += [large_jobs.shared_file_system]


def main(words: list[str]) -> None:
    known = {group.__name__: group for group in GROUPS}
    if not words or not set(words[1:]) <= set(known):
        sys.exit(f"{__doc__}\nThe names are: {', '.join(known)}")
    data = Path(words[0]).absolute()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print("| what | hpcflow | baseline | ratio | spread | target |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in words[1:] or known:
            for row in known[name](data):
                print(row.measured(), flush=True)


main(sys.argv[1:])
