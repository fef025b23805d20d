"""Real Apptainer and Compose. Docker's engine is a stand-in."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import assert_one_model, conda_program, record, sample_arrays, shellcheck, write_idx

import hpcflow

SOFTMAX = ["--model", "softmax", "--epochs", "1"]
# After `docker run --help`. It checks the options, and runs the command with only the variables that they pass.
DOCKER = """
import argparse, os, sys
if sys.argv[1:3] == ["image", "inspect"]:
    sys.exit()
parser = argparse.ArgumentParser(allow_abbrev=False)
for name in "rm", "init":
    parser.add_argument(f"--{name}", action="store_true")
for name in "user", "workdir", "entrypoint", "shm-size", "gpus", "volume", "env":
    parser.add_argument(f"--{name}", action="append", default=[])
parser.add_argument("image", choices=["lab/tf:1"])
parser.add_argument("command", nargs=argparse.REMAINDER)
assert sys.argv[1] == "run"
given = parser.parse_args(sys.argv[2:])
assert f"{os.getcwd()}:{os.getcwd()}" in given.volume and given.workdir == [os.getcwd()]
os.execve("/bin/sh", given.command, {name: os.environ[name] for name in given.env} | {"PATH": IMAGE_PATH})
"""


@pytest.fixture(scope="module")
def image(worker_environment, tmp_path_factory):
    """Built by Apptainer from this machine's libraries and the workers' environment, as a folder, which is quick."""
    apptainer, folder = conda_program("apptainer"), tmp_path_factory.mktemp("image")
    python = (worker_environment / "bin/python").resolve().parents[1]
    libraries = subprocess.run(
        f"ldd /bin/sh /bin/bash /bin/env {python}/bin/python3 $(find {python}/lib/python3*/lib-dynload -name '*.so')",
        shell=True,
        capture_output=True,
        text=True,
    ).stdout.split()
    system = [
        f"/lib/x86_64-linux-gnu/lib{name}"
        for name in ["stdc++.so.6", "gcc_s.so.1", "dl.so.2", "rt.so.1", "pthread.so.0", "util.so.1", "atomic.so.1"]
    ]
    files = sorted({word for word in libraries if word.startswith("/lib")} | set(system))
    links = f"cp -a --parents {python}/bin {python}/lib/lib* .\n"
    links += f"tar -c --exclude=site-packages --exclude=test {python}/lib/python3* | tar -x"
    (folder / "image.def").write_text(
        f"Bootstrap: scratch\n%setup\ncd $APPTAINER_ROOTFS\n{links}\n"
        f"cp -L --parents /bin/sh /bin/bash {' '.join(files)} .\n"
        f"mkdir -p opt tmp etc var/tmp && (cp -al {worker_environment} opt/tf || cp -a {worker_environment} opt/tf)\n"
        "cp /etc/hosts /etc/passwd /etc/group etc\n%environment\nexport PATH=/opt/tf/bin:$PATH\n"
    )
    variables = os.environ | {"PATH": f"{apptainer.parent}:{os.environ['PATH']}", "APPTAINER_TMPDIR": str(folder)}
    built = subprocess.run(
        [apptainer, "build", "--sandbox", "tf", "image.def"], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert built.returncode == 0, built.stderr
    yield folder / "tf"
    shutil.rmtree(folder)


def with_apptainer(shell):
    return shell.changed(PATH=f"{shell.variables['PATH']}:{conda_program('apptainer').parent}")


def test_mnist_trains_on_two_nodes_under_apptainer(owens, image, tmp_path):
    data = write_idx(tmp_path / "my data", sample_arrays())
    words = ["--image", image, "--nodes", "2", "--data", data, "--epochs", "1", "--out", "run", "--wait"]
    assert (
        "in the image, this TensorFlow 2.15.1 is a CPU-only"
        in with_apptainer(owens)("hpcflow", "run", "mnist", *words).stderr
    )
    assert_one_model("run", 2)
    assert record("run", 1, "probe.json")["executable"].startswith("/opt/tf/")
    shellcheck("run/job.txt", "run/setup.sh")


def test_an_image_without_gpu_code_is_refused_for_a_gpu_job(laptop, image):
    shell = with_apptainer(laptop)
    report = json.loads(
        shell(
            "hpcflow", "check-cuda", "--image", image, "--gpu", "a100", "--driver", "470.57", "--json", status=1
        ).stdout
    )
    assert "use an image with a GPU build of TensorFlow 2.4 to 2.14" in report["findings"][0]["fix"]
    assert "CPU-only" in shell("hpcflow", "render", "mnist", "--cluster", "owens", "--image", image, status=1).stderr


def test_locally_an_image_runs_under_docker(laptop, worker_environment, tmp_path):
    Path("docker").write_text(f"#!{sys.executable}\nIMAGE_PATH = '{worker_environment}/bin:/usr/bin:/bin'\n{DOCKER}")
    Path("docker").chmod(0o755)
    shell = laptop.changed(PATH=f"{tmp_path}:{laptop.variables['PATH']}")
    shell("hpcflow", "run", "mnist", "--image", "lab/tf:1", "--workers-per-node", "2", "--out", "run", *SOFTMAX)
    assert [member["worker"] for member in record("run", 0, "training.json")["world"]] == [0, 1]


@pytest.mark.parametrize("cluster", ["local", "gaudi"])
def test_compose_accepts_the_file(laptop, cluster):
    laptop("hpcflow", "container", "finetune", "--cluster", cluster, "--out", "app", "--data", "my $data")
    config = json.loads(laptop(conda_program("docker-compose"), "config", "--format", "json", cwd="app").stdout)
    service = config["services"]["application"]
    assert [(one["target"], one.get("read_only", False)) for one in service["volumes"]] == [
        ("/data", True),
        ("/output", False),
    ]
    if cluster == "gaudi":
        assert (service["runtime"], service["environment"]["HABANA_VISIBLE_DEVICES"]) == ("habana", "all")
        assert Path("app/application/Dockerfile").read_text().startswith("FROM vault.habana.ai/")
    else:
        assert service["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    shellcheck(*Path("app/application/src").rglob("*.sh"))


def test_the_same_run_sh_works_with_no_container(laptop):
    hpcflow.container("mnist", SOFTMAX, out="app")
    write_idx(Path("app/data"), {name: array[:600] for name, array in sample_arrays().items()})
    laptop.changed(DATA_DIR="data", OUTPUT_DIR="output", DEVICE="cpu")("application/src/run.sh", cwd="app")
    assert hpcflow.open_run("app/output").summary("run").loc[0, ["state", "data", "examples"]].tolist() == [
        "completed",
        "custom",
        550,
    ]


@pytest.mark.parametrize(
    ("nodes", "recipe"), [(1, "9.5 --warmup-epochs 3"), (2, "13 --warmup-epochs 7"), (4, "9.5 --warmup-epochs 3")]
)
def test_gaudi_renders_the_published_recipes(cli, nodes, recipe):
    assert (
        cli("render", "resnet50", "--cluster", "gaudi", "--nodes", nodes, "--synthetic", "--out", "run").returncode == 0
    )
    job, setup = Path("run/job.txt").read_text(), Path("run/setup.sh").read_text()
    assert f"mpirun -np {8 * nodes} --bind-to core --map-by socket:PE=6" in job
    assert f"--optimizer lars --dtype bf16 --batch-size 256 --epochs 40 --learning-rate {recipe} --synthetic" in job
    assert "--runtime=habana" in setup
    assert "cuda" not in (job + setup).lower()
    assert (
        "no image with TensorFlow 2.16" in cli("render", "mnist", "--cluster", "gaudi", "--tensorflow", "2.16").stderr
    )
