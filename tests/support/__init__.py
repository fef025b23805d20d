"""What the tests share that is not a fixture."""

import contextlib
import gzip
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from hpcflow import places
from hpcflow.planning.request import Request
from hpcflow.planning.resolve import resolve
from hpcflow.sandbox import hosts, machine
from hpcflow.sandbox.cluster import sandbox
from hpcflow.sites.loader import load_site, site_files
from hpcflow.worker.workloads.mnist import reader

SUPPORT = Path(__file__).resolve().parent
ROOT = SUPPORT.parents[1]
OLD_PITZER = str(SUPPORT / "old-pitzer.toml")  # Its TensorFlow is inside its modules, and its partitions have limits.
TOKEN = "0123456789abcdef-not-a-real-token"
HPCFLOW = [sys.executable, "-m", "hpcflow"]
SLURM_SITES = [name for name in sorted(site_files()) if load_site(name).scheduler == "slurm"]


def _heed_signals():
    """A test run in the background ignores them."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@dataclass
class Shell:
    """Runs commands as a user would, with the variables of a laptop or of a sandbox's login node."""

    variables: dict = field(repr=False)

    def changed(self, **changes):
        return Shell({name: str(value) for name, value in (self.variables | changes).items() if value is not None})

    def start(self, *words, cwd=None):
        command = [*HPCFLOW, *words[1:]] if words[0] == "hpcflow" else words
        pipe = subprocess.PIPE
        return subprocess.Popen(
            list(map(str, command)),
            env=self.variables,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            errors="replace",
            preexec_fn=_heed_signals,
        )

    def __call__(self, *words, cwd=None, status=0):
        return finish(self.start(*words, cwd=cwd), status)

    def summary(self, run, by="worker"):
        return json.loads(self("hpcflow", "summary", run, "--by", by, "--format", "json").stdout)

    def why(self, *words):
        return json.loads(self("hpcflow", "why", *words, "--json", status=None).stdout)


def finish(process, status=0, seconds=None):
    stdout, stderr = process.communicate(timeout=seconds)
    assert status is None or process.returncode == status, f"exit status {process.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def need_slurm():
    if missing := machine.missing_packages():
        pytest.skip(f"needs Debian's {', '.join(missing)}")


def shellcheck(*scripts):
    if not shutil.which("shellcheck"):
        pytest.skip("needs shellcheck")
    result = subprocess.run(["shellcheck", *scripts], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def start_sandbox(cluster, **options):
    need_slurm()
    if options.get("trains", True) and machine.lacks_pmix_for(load_site(str(cluster))):
        pytest.skip("needs Debian's libpmix-dev")
    with sandbox(str(cluster), **options) as variables:
        yield Shell(variables)


def need_hosts():
    need_slurm()
    if obstacle := hosts.obstacle():
        pytest.skip(f"needs separate hosts, and {obstacle}")


@contextlib.contextmanager
def harsh_sandbox(cluster, real_stacks=True, **options):
    """Separate hosts, and with `real_stacks` the real toolchains and a pretend driver."""
    need_hosts()
    if real_stacks and not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    yield from start_sandbox(cluster, real_stacks=real_stacks, separate_hosts=True, **options)


def plan_for(cluster, **options):
    site = load_site(cluster)
    return resolve(Request(workload="mnist", **options), site, places.scheduler_named(site.scheduler))


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return value


def shown_in(report):
    """Without its styles and its chart library, in which almost any word can be found."""
    return Path(report).read_text().partition("<main>")[2].partition("</main>")[0]


def record(run, rank, name, attempt=1):
    return json.loads(Path(run, f"attempt_{attempt}", f"worker_{rank}", name).read_text())


def job_of(run, attempt=1):
    return json.loads(Path(run, f"attempt_{attempt}", "attempt.json").read_text())["job_id"]


def sample_arrays():
    with np.load(reader.SAMPLE_FILE) as arrays:
        return dict(arrays)


def shared_library(path, soname=None, *flags):
    """A real, empty library, for the loader's search to find."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    command = ["c++", "-shared", "-o", path, "-x", "c++", "/dev/null", "-x", "none", "-Wl,--no-as-needed", *flags]
    subprocess.run([*command, f"-Wl,-soname,{soname or Path(path).name}"], check=True)
    return Path(path)


def write_idx(folder, arrays, rename=str, pack=bytes):
    folder.mkdir(parents=True, exist_ok=True)
    for key, name in reader.IDX_NAMES.items():
        header = struct.pack(f">{1 + arrays[key].ndim}I", 2048 + arrays[key].ndim, *arrays[key].shape)
        path = folder / rename(name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(pack(header + arrays[key].tobytes()))
    return folder


def write_gzipped_idx(folder, arrays):
    return write_idx(folder, arrays, lambda name: f"{name}.gz", lambda content: gzip.compress(content, 1))


def assert_one_model(run, workers):
    """Ranks that started apart and saw different examples ended with the very same weights."""
    ranks = [record(run, rank, "training.json") for rank in range(workers)]
    assert len({rank["seed"] for rank in ranks}) == len({rank["initial_weights"] for rank in ranks}) == workers
    assert len({rank["final_weights"] for rank in ranks}) == 1
    assert ranks[0]["final_weights"] != ranks[0]["initial_weights"]
    assert [member["worker"] for member in ranks[0]["world"]] == list(range(workers))


def assert_goes_on_to_a_third_epoch(shell):
    script = Path("run/job.txt")
    script.write_text(script.read_text().replace("--epochs 2", "--epochs 3"))
    shell("hpcflow", "run", "run", "--wait")
    assert [row["epoch"] for row in shell.summary("run", "epoch")] == [1, 2, 3]
    assert len(Path("run/attempt_2/worker_0/metrics.jsonl").read_text().splitlines()) == 1


def conda_program(name):
    """On the PATH, or where .ci/run puts it."""
    path = shutil.which(name, path=f"{ROOT / '.cache/conda/bin'}:{os.environ['PATH']}")
    return Path(path or pytest.skip(f"needs {name}, which conda-forge has"))
