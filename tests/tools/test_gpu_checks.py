""".ci/gpu, as far as it can be tried with no GPU."""

import os
import sys

import pytest
from support import ROOT, Shell

from hpcflow.sandbox import driver
from hpcflow.sites.schema import NodeType


def test_without_a_gpu_it_says_so_and_passes_nothing(nvidia_smi):
    nvidia_smi(gpus=[], driver="550.54")
    result = Shell(dict(os.environ))(ROOT / ".ci/gpu", status=3)
    assert "this needs an NVIDIA GPU" in result.stderr and result.stdout == ""


@pytest.mark.full
def test_a_tensorflow_that_runs_on_the_cpu_fails(nvidia_smi, laptop, worker_environment):
    nvidia_smi(gpus=[("NVIDIA A100-SXM4-40GB", "8.0")] * 2, driver="550.54")
    table = laptop.changed(PATH=os.environ["PATH"], PYTHON=worker_environment / "bin/python")(
        ROOT / ".ci/gpu", status=1
    ).stdout
    assert "a convolution is right on each rank's card | FAILED | it ran on the CPU |" in table
    assert "the warning reaches a busy rank | passed |" in table and "| jax | not run |" in table
    assert "by NCCL | FAILED | gRPC" in table and "by NCCL | FAILED | MPI" in table


def test_a_pretend_gpu_passes_nothing(tmp_path):
    assert driver.install(tmp_path, {"n1": NodeType(gpus=1, gpu_model="H100")})
    variables = {"HPCFLOW_PRETEND_GPUS": "n1", "LD_LIBRARY_PATH": tmp_path / "driver/lib", "PYTHON": sys.executable}
    shell = Shell(dict(os.environ)).changed(PATH=f"{tmp_path}/driver/bin:{os.environ['PATH']}", **variables)
    table = shell(ROOT / ".ci/gpu", status=3).stdout
    assert "agrees with nvidia-smi | pretend | compute capability 9.0 |" in table and "passed" not in table
