import json
import logging
import os
import shutil
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from playwright.sync_api import sync_playwright
from support import OLD_PITZER, SUPPORT, TOKEN, Shell, pictures, qarnot_server, start_sandbox
from support.accounting import accounted
from support.containers import build_image
from support.login_node import login_node

from hpcflow.cli import execute
from hpcflow.sandbox import software
from hpcflow.sites.loader import load_site

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI everything is installed, so a skip would hide a fault."""
    report = yield
    if report.skipped and os.environ.get("HPCFLOW_TESTS_NO_SKIP") and "needs a GPU" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"skipped where nothing may be: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def apart_from_the_user(tmp_path_factory):
    """No config of the developer's, no real Slurm and no internet. Built environments are kept between test runs."""
    cache = os.environ.get("HPCFLOW_TESTS_CACHE") or software.cache_folder() / "tests"
    with pytest.MonkeyPatch.context() as patch, socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        for name in list(os.environ):
            if name.startswith(("HPCFLOW_", "SLURM", "SBATCH_")) and not name.startswith("HPCFLOW_TESTS_"):
                patch.delenv(name)
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        patch.setenv("HPCFLOW_CACHE_DIR", str(cache))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("HPCFLOW_MNIST_MIRROR", f"http://127.0.0.1:{refusing.getsockname()[1]}/")
        yield


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@dataclass
class Result:
    returncode: int
    stdout: str
    stderr: str

    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def cli(capfd, monkeypatch):
    """The command line, in this process, on a machine without Slurm."""
    monkeypatch.setattr("hpcflow.slurm.commands.available", lambda: False)
    monkeypatch.setattr(logging.getLogger("hpcflow"), "propagate", False)

    def call(*words):
        capfd.readouterr()
        return Result(execute([str(word) for word in words]), *capfd.readouterr())

    return call


@pytest.fixture(scope="session")
def worker_environment():
    return software.local_stack(load_site("local"))[1]


@pytest.fixture
def laptop(worker_environment):
    return Shell(dict(os.environ))


@pytest.fixture(scope="session")
def owens():
    yield from start_sandbox("owens")


@pytest.fixture(scope="session")
def pitzer():
    yield from start_sandbox(OLD_PITZER)


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Puts a stand-in on the PATH. Call it with the GPUs and driver, or with the failure to act out."""
    program = tmp_path / "driver" / "nvidia-smi"
    program.parent.mkdir()
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")

    def install(**machine):
        source = (SUPPORT / "nvidia_smi.py").read_text()
        program.write_text(f"#!{sys.executable}\n{source}\nmain(**{machine!r})\n")
        program.chmod(0o755)

    return install


def folder_or_skip(variable, reason):
    folder = Path(os.environ.get(variable, "/nonexistent"))
    if not folder.is_dir():
        pytest.skip(reason)
    return folder


@pytest.fixture(scope="session")
def full_mnist():
    return folder_or_skip(
        "HPCFLOW_TESTS_MNIST", "needs full MNIST: set HPCFLOW_TESTS_MNIST to a folder with its four files"
    )


@pytest.fixture(scope="session")
def accounted_owens():
    """Owens's sandbox, with accounting."""
    with accounted():
        yield from start_sandbox("owens")


@pytest.fixture(scope="session")
def chromium():
    path = shutil.which("chromium") or pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="session")
def shared_cases():
    return folder_or_skip(
        "HPCFLOW_TESTS_CASES", "needs labelled logs and scripts: set HPCFLOW_TESTS_CASES to their folder"
    )


@pytest.fixture(autouse=True)
def no_job_left_behind(request):
    """Or one failure would keep the nodes from every later test."""
    sandboxes = [request.getfixturevalue(name) for name in ("owens", "pitzer") if name in request.fixturenames]
    yield
    for shell in sandboxes:
        shell("scancel", f"--user={os.getuid()}")


@pytest.fixture(scope="session")
def login(owens):
    with login_node(owens) as node:
        yield node


@pytest.fixture(scope="session")
def tuned(worker_environment, tmp_path_factory):
    """A finetune run on trousers and ankle boots. Beside it, photos/ has 100 that it has never seen."""
    folder = tmp_path_factory.mktemp("tuned")
    pictures.fashion(folder / "clothes", "train", 100)
    pictures.fashion(folder / "photos", "t10k", 50)
    (folder / "clothes/trouser/broken.jpg").write_text("<html>404</html>")
    words = ["--data", "clothes", "--image-size", "64", "--epochs", "2", "--workers-per-node", "2", "--out", "run"]
    Shell(dict(os.environ))("hpcflow", "run", "finetune", *words, cwd=folder)
    return folder / "run"


@pytest.fixture(scope="module")
def image(worker_environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    yield build_image(worker_environment, folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def image_variables(worker_environment):
    """What a cloud's stand-in gives a command in place of an image."""
    return load_site("local").variables | {"PATH": f"{worker_environment}/bin:/usr/bin:/bin"}


@pytest.fixture(scope="session")
def qarnot_service(image_variables):
    with qarnot_server.serving(image_variables) as service:
        yield service


@pytest.fixture
def qarnot(qarnot_service, laptop):
    qarnot_service.faults.clear()
    return laptop.changed(**qarnot_service.variables, PYTHONPATH=SUPPORT / "loopback_only")


@pytest.fixture
def ovh(laptop, image_variables, tmp_path_factory):
    state = tmp_path_factory.mktemp("ovh")
    (state / "image.json").write_text(json.dumps(image_variables))
    (state / "ovhai").write_text(f'#!/bin/sh\nexec {sys.executable} -SE {SUPPORT}/ovhai.py "$@"\n')
    (state / "ovhai").chmod(0o755)
    shell = laptop.changed(PATH=f"{state}:{laptop.variables['PATH']}", OVHAI_STATE=state, OVH_TOKEN=TOKEN)
    yield shell
    for job in json.loads(shell("ovhai", "job", "list", "--output", "json", status=None).stdout or "[]"):
        shell("ovhai", "job", "stop", job["id"], status=None)
