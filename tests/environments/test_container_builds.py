"""The Dockerfile and apptainer.def, built by Podman and Apptainer on a stand-in for Python's image, and trained in."""

import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from support import conda_program, eventually, finish, record, sample_arrays, write_idx
from support.podman import BASE, TRUSTED, compose_on, podman_with_base
from support.projects import write
from support.stopping import LONG, assert_resumed, assert_saved, until_it_trains

import hpcflow

pytestmark = pytest.mark.full
USER = 4321, 4322  # whom no image knows
STRANGER = ["--user", "4321:4322", "--passwd=false", "--env", "HOME=/"]  # as Docker starts such a user
# In Docker's format, so that the layers which Compose had built are used again.
BUILD = ["podman", "build", "--pull-never", "--format", "docker", "--network", "host", "--tag"]
FITS = """
import getpass, os, pathlib, keras, numpy, tqdm, ruler
print("packages:", tqdm.__version__, ruler.INCH, "as", getpass.getuser(), os.getuid())
pathlib.Path.home().joinpath("cached").touch()
x = numpy.loadtxt("data/x.txt").reshape(-1, 1)
model = keras.Sequential([keras.layers.Dense(1, input_shape=[1])])
model.compile("sgd", "mse")
note = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: print("begins", epoch))
model.fit(x, x, epochs=100000, verbose=0, callbacks=[note])
"""
RULER = {
    Path("libs/ruler/pyproject.toml"): '[project]\nname = "ruler"\nversion = "1"\n',
    Path("libs/ruler/ruler.py"): "INCH = 2.54",
}


@pytest.fixture(scope="module")
def podman(worker_environment):
    with podman_with_base(worker_environment) as shell:
        yield shell


def start(podman, image, *options):
    folders = [f"--volume={Path('app', name).absolute()}:/{name}" for name in ("data", "output")]
    return podman.start("podman", "run", "--rm", "--name", "job", "--network", "none", *folders, *options, image)


def owners(folder):
    return {(path.lstat().st_uid, path.lstat().st_gid) for path in (Path(folder), *Path(folder).rglob("*"))}


def state(folder="app/output"):
    return hpcflow.open_run(folder).status()["state"]


def pack_mnist(**options):
    hpcflow.container("mnist", LONG, out="app", gpus_per_node=0, workers_per_node=2, **options)
    write_idx(Path("app/data"), sample_arrays())


def test_a_built_image_trains_two_ranks_is_stopped_and_resumes_from_that_step(podman, monkeypatch, cli):
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: USER[0])
        patch.setattr(os, "getgid", lambda: USER[1])
        pack_mnist()
    Path("app/output").rmdir()  # as one does to start afresh. The engine makes it again, as root.
    with compose_on(podman) as engine:
        engine("docker-compose", "up", "--build", "--detach", cwd="app")
        until_it_trains("app/output")
        assert state() == "running"
        engine("docker-compose", "stop", cwd="app")
        listing = engine("docker-compose", "ps", "--all", "--format", "{{.ExitCode}}", cwd="app")
        assert listing.stdout == "75\n"
        place = assert_saved("app/output")
        assert f"saved after {place}" in engine("docker-compose", "logs", cwd="app").stdout
        assert owners("app/output") == {USER}

        engine("docker-compose", "down", cwd="app")
        attached = engine.start("docker-compose", "up", cwd="app")
        until_it_trains("app/output", 2, attached)
        attached.send_signal(signal.SIGINT)
        finish(attached, None)
        assert_resumed("app/output", 2, place)
        assert assert_saved("app/output", 2) != place
        assert len({record("app/output", 0, "status.json", attempt)["host"] for attempt in (1, 2)}) == 2
        engine("docker-compose", "down", cwd="app")
    assert "can find its data only through its container" in cli("resume", "app/output", "--wait").stderr


def test_status_and_cancel_see_into_a_container_and_a_killed_one_blocks_nothing(podman):
    pack_mnist()
    podman(*BUILD, "mnist", "app/application")
    job = start(podman, "mnist", "--uts", "host")  # With this host's name, as on a Gaudi, and with no init.
    until_it_trains("app/output", 1, job)
    assert state() == "running"
    hpcflow.open_run("app/output").cancel()
    finish(job, 75)
    assert state() == "cancelled"

    job = start(podman, "mnist")
    until_it_trains("app/output", 2, job)
    podman("podman", "kill", "job")
    finish(job, 137)
    assert state() == "failed"

    job = start(podman, "mnist", "--init", "--init-path", shutil.which("tini-static") or pytest.skip("needs tini"))
    until_it_trains("app/output", 3, job)
    podman("podman", "stop", "--time", "30", "job")
    finish(job, 75)
    assert_saved("app/output", 3)


def test_a_script_has_its_requirements_and_resumes_for_a_user_whom_the_image_does_not_know(podman):
    write(RULER | {Path("p/fit.py"): FITS, Path("p/requirements.txt"): "tqdm==4.66.1\n../libs/ruler"})
    Path("p/fit.py").chmod(0o600)
    options = {"requirements": "p/requirements.txt", "engine": "horovod", "resumable": True}
    hpcflow.container("p/fit.py", out="app", gpus_per_node=0, **options)
    Path("app/data/x.txt").write_text("0.5\n" * 640)
    os.chown("app/output", *USER)
    podman(*BUILD, "fit", "app/application")

    def begun(attempt):
        log = Path(f"app/output/attempt_{attempt}/worker_0/stdout")
        return list(map(int, re.findall(r"begins (\d+)", log.read_text()))) if log.exists() else []

    def run_for_a_while(attempt):
        job = start(podman, "fit", *STRANGER)
        eventually(lambda: len(begun(attempt)) > 3 or job.poll() is not None, 300)
        podman("podman", "stop", "--ignore", "--time", "30", "job")
        return finish(job, 75).stdout

    assert "packages: 4.66.1 2.54 as user4321 4321" in run_for_a_while(1)
    script = Path("app/application/src/shared/code/fit.py")
    script.write_text(FITS.replace("packages:", "edited:"))
    steps = podman(*BUILD, "fit", "app/application").stdout
    assert "Using cache" in steps.partition("install.sh")[2].partition("COPY src /")[0]
    assert "edited: 4.66.1" in run_for_a_while(2)
    assert begun(2)[0] - begun(1)[-1] in (0, 1)
    assert owners("app/output") == {USER}


def test_requirements_go_on_top_of_a_named_image_and_leave_its_tensorflow(podman):
    steps = f"FROM {BASE}\nRUN pip install --no-cache-dir --no-compile tensorflow-cpu==2.15.1\nUSER nobody\n"
    needs_tensorflow = RULER[Path("libs/ruler/pyproject.toml")] + 'dependencies = ["tensorflow"]\n'
    script = "import tensorflow as tf, ruler, os\nprint(tf.__version__, ruler.INCH, os.getuid(), open('data/n').read())"
    write(RULER | {Path("libs/ruler/pyproject.toml"): needs_tensorflow, Path("lab/Dockerfile"): steps})
    write({Path("p/a.py"): script, Path("p/requirements.txt"): "../libs/ruler"})
    podman(*BUILD, "lab/tf:1", "lab")
    hpcflow.container("p/a.py", out="app", gpus_per_node=0, image="lab/tf:1", requirements="p/requirements.txt")
    podman(*BUILD, "on-top", "app/application")
    Path("app/data/n").write_text("for the lab's group")
    os.chown("app/output", *USER)
    os.chown("app/data", 1, 777)
    Path("app/data").chmod(0o750)
    assert "2.15.1 2.54 4321 for the lab's group" in finish(start(podman, "on-top")).stdout


def test_open_mpi_starts_two_ranks_for_a_user_with_no_name_and_no_home(podman):
    steps = f"FROM {BASE}\nRUN apt-get update && apt-get install -y --no-install-recommends openmpi-bin\n"
    script = "from mpi4py import MPI\nprint('ranks:', MPI.COMM_WORLD.allreduce(1))"
    write({Path("lab/Dockerfile"): steps, Path("p/a.py"): script, Path("p/requirements.txt"): "mpi4py"})
    podman(*BUILD, "lab/mpi:1", "lab")
    options = {"image": "lab/mpi:1", "requirements": "p/requirements.txt", "workers_per_node": 2}
    hpcflow.container("p/a.py", out="app", gpus_per_node=0, **options)
    podman(*BUILD, "with-mpi", "app/application")
    os.chown("app/output", *USER)
    assert "ranks: 2" in finish(start(podman, "with-mpi", *STRANGER)).stdout


def test_an_environment_yml_is_built_into_the_image(podman):
    """Python's image with micromamba stands in for Miniforge's."""
    steps = f"FROM {BASE}\nCOPY micromamba /usr/local/bin/\nENV MAMBA_SSL_VERIFY={TRUSTED}\n"
    listing = "channels: [conda-forge]\ndependencies: [python=3.12, pip, {pip: [tqdm==4.66.1]}]"
    script = "import sys, tqdm\nprint(sys.version_info[:2], tqdm.__version__)"
    write({Path("forge/Dockerfile"): steps, Path("p/a.py"): script, Path("p/environment.yml"): listing})
    shutil.copy(conda_program("micromamba"), "forge")
    podman(*BUILD, "docker.io/condaforge/miniforge3", "forge")
    hpcflow.container("p/a.py", out="app", gpus_per_node=0, requirements="p/environment.yml")
    podman(*BUILD, "with-conda", "app/application")
    os.chown("app/output", *USER)
    assert "(3, 12) 4.66.1" in finish(start(podman, "with-conda")).stdout


@pytest.fixture
def ordinary_user(podman, monkeypatch):
    """Starts a command in app/ as a cluster's user would: not as root, and in a folder of their own."""
    path = f"{podman.variables['PATH']}:{conda_program('apptainer').parent}"
    if not shutil.which("fakeroot"):
        pytest.skip("needs Debian's fakeroot")
    with tempfile.TemporaryDirectory() as home:
        monkeypatch.chdir(home)
        shell = podman.changed(
            PATH=path, HOME=home, APPTAINER_TMPDIR=home, HPCFLOW_CACHE_DIR=None, XDG_CONFIG_HOME=None
        )
        becoming = ["setsid", "setpriv", "--reuid", "nobody", "--regid", "nogroup", "--clear-groups"]
        yield lambda line, **more: shell.changed(**more).start(*becoming, "sh", "-c", line, cwd="app")


def test_the_apptainer_definition_builds_and_its_image_is_stopped_and_resumes(podman, ordinary_user):
    pack_mnist()
    podman("podman", "save", "--output", "base.tar", BASE)
    definition = Path("app/apptainer.def")
    header = "Bootstrap: docker\nFrom: python:3.11-slim-bookworm\n"
    assert header in definition.read_text()
    definition.write_text(definition.read_text().replace(header, "Bootstrap: docker-archive\nFrom: ../base.tar\n"))
    podman("chown", "-R", "nobody:nogroup", ".")
    building, running = re.findall(r"(?m)^#   (.*)", definition.read_text())
    # As a folder, which is quick and needs no /dev/fuse.
    finish(ordinary_user(building.replace(" build ", " build --sandbox ")))
    # Inside somebody's allocation, whose variables Apptainer lets in.
    slurm = {"SLURM_JOB_ID": 7, "SLURM_PROCID": 0, "SLURM_NTASKS": 1, "SLURM_JOB_NUM_NODES": 1}
    running = running.replace("&& ", "&& exec ")

    job = ordinary_user(running, **slurm)
    until_it_trains("app/output", 1, job)
    assert state() == "running"
    job.terminate()
    finish(job, 75)
    place = assert_saved("app/output")
    job = ordinary_user(running)
    until_it_trains("app/output", 2, job)
    os.killpg(job.pid, signal.SIGINT)
    finish(job, 75)
    assert_resumed("app/output", 2, place)
    assert_saved("app/output", 2)
    assert owners("app/output") == owners("base.tar")
