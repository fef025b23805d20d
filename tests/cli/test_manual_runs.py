"""Every command that the manual shows is typed as it stands, in a project that has the files it names.

test_tutorial.py has the lessons that share one terminal, and the commands that are typed in a clone.
"""

import contextlib
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support import ROOT, SLURM_SITES, Shell, eventually, finish, pictures, start_sandbox
from support.containers import with_apptainer, with_docker
from support.login_node import login_node
from support.manual import EXAMPLES, IN_A_CLONE, LESSONS, PAGES, blocks, lines
from support.projects import notebook

pytestmark = pytest.mark.full

# Where the right answer is no (1) or cannot tell (3).
STATUSES = {
    r"hpcflow (lint|why slurm)": 1,
    r"hpcflow check-cuda (--tensorflow 2.13 --cuda 12.4|--image|--python)": 1,
    r"hpcflow check-cuda($| .*--probe)": 3,
    r"hpcflow doctor": 3,
}
BEFORE = {"hpcflow resume --time": "! hpcflow run train.py --cluster pitzer-rhel9 --wait -- --batch-size 13"}
ENDLESS = r"(run resnet50|tensorboard) .*--cluster"  # It is enough that the job starts.
FILES = {
    "train.py": """
import argparse, os
from hpcflow import worker
parser = argparse.ArgumentParser()
for name in "lr", "batch-size", "epochs":
    parser.add_argument(f"--{name}")
first_try = os.environ["HPCFLOW_ATTEMPT"] == "attempt_1"
assert not (parser.parse_args().batch_size == "13" and first_try)
worker.log(epoch=1, loss=0.5, val_loss=0.6, examples_per_second=100)
open("model.keras", "w").close()
if "HPCFLOW_DISTRIBUTE" in os.environ:
    import tensorflow as tf
    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(tf.ones((64, 1)), tf.ones(64))
""",
    "hpcflow.toml": "allow_cpu = true",  # The clouds' stand-ins have no GPU.
    "lab/train.py": "def main():\n    print('loss=0.5')",
    "setup.cfg": "[options.entry_points]\nconsole_scripts = lab-train = lab.train:main",
    "run.sh": "python train.py",
    "explore.ipynb": notebook("print('loss=0.5')"),
    "requirements.txt": "six",
    "work.py": "def process(text):\n    return len(text)",
    "list.txt": "one\ntwo\nthree\n",
    "points.csv": "lr,batch-size\n0.1,64\n0.01,13\n",
    "job.sh": "#!/bin/bash\n#SBATCH --mem-per-cpu=1.5G\npython train.py\n",
    "old-job.sh": "#!/bin/bash\n#SBATCH --gpus-per-node=2\npython train.py\n",
    "slurm-123.out": "ImportError: libcublas.so.9.0: cannot open shared object file: No such file or directory\n",
}


@pytest.fixture(scope="module")
def project(worker_environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    pictures.digits(folder / "animals", classes=2, each=10)
    pictures.digits(folder / "photos", classes=2, each=1)
    Shell(dict(os.environ))("hpcflow", "run", "train.py", "--workers-per-node", "4", "--out", "myrun", cwd=folder)
    for name in "run1", "run2", "hpcflow-runs/first":
        shutil.copytree(folder / "myrun", folder / name)
    (folder / "envs").mkdir()
    (folder / "envs/train").symlink_to(worker_environment)
    return folder


@pytest.fixture(scope="module")
def sandboxes():
    started = {}
    with contextlib.ExitStack() as stack:

        def of(site):
            if site not in started:
                nodes = 8 if site == "pitzer-rhel9" else 2
                started[site] = stack.enter_context(
                    contextlib.contextmanager(start_sandbox)(site, nodes_per_type=nodes)
                )
            return started[site]

        yield of


class Reader:
    """Types each line where the manual means it: on a laptop, or on the login node of the site that it names."""

    def __init__(self, request):
        self.fixture = request.getfixturevalue
        self.shell, self.cluster, self.folder = self.fixture("laptop"), None, Path.cwd()
        self.leaving = contextlib.ExitStack()
        request.addfinalizer(self.leaving.close)
        shutil.copytree(self.fixture("project"), self.folder, symlinks=True, dirs_exist_ok=True)

    def follow(self, block):
        self.folder = Path.cwd()
        for line in (line for line in block if not line.startswith(IN_A_CLONE)):
            if line.startswith("cd "):
                self.folder /= line[3:]
                continue
            for start, before in BEFORE.items():
                if line.startswith(start):
                    self.type(before)
            self.type(line)

    def type(self, line):
        self._provide_for(line)
        self._go_to_the_place_of(line)
        path = f"{Path(sys.executable).parent}:{self.shell.variables['PATH']}"
        shell = self.shell.changed(PATH=path, HOME=Path.cwd(), XDG_CONFIG_HOME=Path.cwd() / ".config", SHELL="bash")
        if "--image" in line:
            shell = with_docker(shell, Path.cwd(), self.fixture("worker_environment"), "horovod/horovod:0.28.1")
            shell = with_apptainer(shell)
        # The one change: the host is the tests' own.
        process = shell.start("bash", "-ec", re.sub(r"--ssh \S+", "--ssh login", line), cwd=self.folder)
        status = next((status for form, status in STATUSES.items() if re.match(form, line)), 0)
        if line.startswith("hpcflow tensorboard") and "--cluster" not in line:
            assert "http://" in process.stdout.readline()
            process.send_signal(signal.SIGINT)
            status = None
        finish(process, status)
        if self.cluster:
            self._let_jobs_end(line)

    def _provide_for(self, line):
        if out := re.search(r"--out (\w\S*)", line):
            shutil.rmtree(out[1], ignore_errors=True)
        if "--model pets" in line and "--out pets" not in line and not Path("pets").exists():
            Path("pets").symlink_to(self.fixture("tuned"))
        if "tf.sif" in line and not Path("tf.sif").exists():
            Path("tf.sif").symlink_to(self.fixture("image"))
        if name := re.search(r"env remove (\S+)", line):
            Path(os.environ["HPCFLOW_CACHE_DIR"], "environments", name[1]).mkdir(exist_ok=True)

    def _go_to_the_place_of(self, line):
        site = (re.findall(r"(?:--cluster|sites check) (\S+)", line) or [None])[0]
        starts = re.match(
            r"(! )?hpcflow (run|sweep|scale|map|shell|doctor|tensorboard|env create|check-cuda.*--probe)\b", line
        )
        if re.match(r"hpcflow sites (discover|check)|bash setup|sbatch", line):
            self.shell = self.cluster = self.fixture("sandboxes")("pitzer-rhel9")
        elif starts and site in SLURM_SITES:
            self.shell = self.cluster = self.fixture("sandboxes")(site)
            if "--ssh" in line:
                self.shell = self.leaving.enter_context(login_node(self.cluster)).laptop
        elif starts:
            self.shell = self.fixture(site or "laptop")

    def _let_jobs_end(self, line):
        if re.search(ENDLESS, line):
            eventually(lambda: "RUNNING" in self.cluster("squeue", "--format=%T").stdout)
            self.cluster("scancel", f"--user={os.getuid()}")
        eventually(lambda: not self.cluster("squeue", "--noheader").stdout, 600)
        if re.match("hpcflow (run|sweep|scale|map|resume)", line) and not re.search(f"{ENDLESS}|points.csv", line):
            self.shell("hpcflow", "status")  # Its exit status is 1 if the job failed.


def name_of(page):
    return page.stem


WITH_COMMANDS = [
    page for page in PAGES if page not in LESSONS and not all(line.startswith(IN_A_CLONE) for line in lines(page, "sh"))
]


@pytest.mark.parametrize("page", WITH_COMMANDS, ids=name_of)
def test_a_pages_commands_run_in_order(request, page):
    reader = Reader(request)
    for block in blocks(page, "sh"):
        reader.follow(block.splitlines())


IN_PAGES = {line.partition("  #")[0].strip() for page in PAGES for line in lines(page, "sh")}


@pytest.mark.parametrize("example", [line for line in EXAMPLES if line not in IN_PAGES])
def test_an_example_of_help_runs(request, example):
    Reader(request).follow([example])


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name_of)
def test_a_pages_python_runs(laptop, worker_environment, page):
    for block in blocks(page, "python"):
        python = worker_environment / "bin/python" if "import tensorflow" in block else sys.executable
        laptop.changed(PYTHONPATH=ROOT)(python, "-c", block)
