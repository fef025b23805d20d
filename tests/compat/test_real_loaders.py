"""check-cuda, held to each release's own loader: the real wheels, on the sandbox's pretend driver."""

import json
import os
import tempfile
from pathlib import Path

import pytest
from support import ROOT, Shell

import hpcflow
from hpcflow.compat import tables
from hpcflow.compat.numbers import Number
from hpcflow.compat.recipes import pins
from hpcflow.sandbox import driver, installs
from hpcflow.sites.schema import NodeType

pytestmark = pytest.mark.full
RELEASES = ["2.14.1", "2.15.1", "2.16.1", "2.16.2", "2.17.1", "2.18.1", "2.19.1", "2.20.0", "2.21.0", "2.22.1"]
COUNT = "import tensorflow as tf; print(len(tf.config.list_physical_devices('GPU')))"
AS_A_JOB = (
    "import json, pathlib; from hpcflow.worker.supervision import gpu_libraries;"
    "print(json.dumps(gpu_libraries.variables(pathlib.Path())))"
)


@pytest.fixture
def room():
    """Each release takes several gigabytes."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def test_every_release_in_the_tables_is_among_them():
    assert {Number(one).minor for one in RELEASES} == {one for one in tables.builds() if one >= tables.FIRST_WITH_EXTRA}


@pytest.mark.parametrize("release", RELEASES)
def test_the_answer_is_that_of_tensorflows_loader(release, room, tmp_path):
    requirement, python = f"tensorflow[and-cuda]=={release}", room / "venv/bin/python"
    installs.uv(
        "venv", "--no-project", "--python", installs.interpreter("3.10" if release < "2.20" else "3.12"), room / "venv"
    )
    installs.uv("pip", "install", "--cache-dir", room / "cache", "--python", python, requirement, *pins(release))
    assert driver.install(tmp_path, {"node": NodeType(gpus=2, gpu_model="A100")})
    path = f"{tmp_path}/driver/bin:/usr/bin:/bin"
    node = Shell(dict(os.environ)).changed(
        HPCFLOW_PRETEND_GPUS="node", LD_LIBRARY_PATH=tmp_path / "driver/lib", PATH=path
    )

    def sees_gpus(shell):
        seen = shell(python, "-c", COUNT).stdout.strip() == "2"
        said = json.loads(shell("hpcflow", "check-cuda", "--python", python, "--json", status=None).stdout)
        assert said["works"] is seen, said["findings"]
        return seen

    assert hpcflow.check_cuda(tensorflow=requirement, gpu="A100").works is sees_gpus(node)
    job = node.changed(**json.loads(node.changed(PYTHONPATH=ROOT)(python, "-c", AS_A_JOB).stdout))
    assert sees_gpus(job)
    assert Path(job.variables["XLA_FLAGS"].partition("=")[2], "nvvm/libdevice/libdevice.10.bc").exists()

    (cudnn,) = (
        Number(one.name.split("-")[1].removesuffix(".dist")) for one in room.glob("venv/lib/*/*/nvidia_cudnn*-info")
    )
    assert (cudnn >= tables.CUDNN_DROPS_OLD_GPUS) == (Number(release) >= tables.FIRST_WITH_ANY_CUDNN), cudnn

    (tmp_path / "driver/lib/libnvidia-ml.so.1").unlink()
    assert sees_gpus(job) == (Number(release) < tables.FIRST_TO_NEED_NVML)


@pytest.mark.parametrize("release", ["2.18.1", "2.20.0", "2.22.1"])
def test_the_wheels_for_arm_have_no_gpu_code(release, room):
    options = ["--python-platform", "aarch64-manylinux_2_28", "--python-version", "3.12", "--no-deps", "--no-cache"]
    installs.uv("pip", "install", "--target", room, *options, f"tensorflow=={release}")
    info = (room / "tensorflow/python/platform/build_info.py").read_text()
    assert "('is_cuda_build', False)" in info or "'is_cuda_build': False" in info, info
    assert hpcflow.check_cuda(tensorflow=release, gpu="GH200").works is False
