"""Where a job lets TensorFlow look for CUDA. tests/compat/test_real_loaders.py has the real wheels."""

import json
import os
import sys
from pathlib import Path

import pytest
from support import Shell, shared_library

from hpcflow.worker.supervision import gpu_libraries


@pytest.fixture
def variables(tmp_path, monkeypatch):
    """With wheels of cuDNN and of nvcc's tools, and a toolkit that a module has loaded."""
    shared_library("packages/tensorflow/python/_pywrap_tensorflow_internal.so")
    for name in (
        "packages/nvidia/cudnn/lib/libcudnn.so.8",
        "packages/nvidia/cufft/lib/libcufft.so.11",
        "cuda/libcufft.so.11",
    ):
        shared_library(name)
    for root in ("packages/nvidia/cuda_nvcc", "cuda"):
        Path(root, "nvvm/libdevice").mkdir(parents=True)
        Path(root, "nvvm/libdevice/libdevice.10.bc").touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path / "packages")])
    for name in ("PATH", "CUDA_HOME", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(name, str(tmp_path / "cuda"))

    def of(*packages):
        Path("plan.json").write_text(json.dumps({"recipe": {"packages": packages}}))
        return {name: value.replace(f"{tmp_path}/", "") for name, value in gpu_libraries.variables(tmp_path).items()}

    return of


def test_wheels_that_were_installed_for_it_come_before_a_module(variables):
    assert variables("tensorflow[and-cuda]==2.21.0") == {
        "LD_LIBRARY_PATH": "packages/nvidia/cudnn/lib:packages/nvidia/cufft/lib:cuda",
        "XLA_FLAGS": "--xla_gpu_cuda_data_dir=packages/nvidia/cuda_nvcc",
    }


def test_other_wheels_only_fill_the_modules_gaps(variables):
    assert variables("tensorflow==2.14.1") == {
        "LD_LIBRARY_PATH": "cuda:packages/nvidia/cudnn/lib",
        "XLA_FLAGS": "--xla_gpu_cuda_data_dir=cuda",
    }


@pytest.mark.parametrize(
    ("own", "result"),
    [("--xla_dump_to=x", "--xla_dump_to=x --xla_gpu_cuda_data_dir=cuda"), ("--xla_gpu_cuda_data_dir=/mine", None)],
)
def test_the_users_own_xla_flags_stand(variables, monkeypatch, own, result):
    monkeypatch.setenv("XLA_FLAGS", own)
    assert variables().get("XLA_FLAGS") == result


def test_the_check_before_a_script_opens_only_the_ranks_own_card(tmp_path):
    """A card in exclusive mode admits one process. The script itself is shown all, and picks."""
    Path("tensorflow/python").mkdir(parents=True)
    Path("tensorflow/__init__.py").write_text(
        "import os; __version__ = '2'; open('opened', 'w').write(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    Path("tensorflow/python/client.py").write_text(
        "from types import SimpleNamespace as Of; device_lib = Of(list_local_devices=lambda: [Of(device_type='GPU')])"
    )
    own = {"LAUNCHER": "spawn", "RANK": 1, "WORKERS": 2, "NODE_GPUS": 2, "OUTPUT_DIR": tmp_path, "RUN_DIR": tmp_path}
    shell = Shell(dict(os.environ)).changed(CUDA_VISIBLE_DEVICES="4,6", **{f"HPCFLOW_{k}": v for k, v in own.items()})
    settle = "import os; from hpcflow.worker.project import device; device.settle(True); "
    settle += "print(os.environ['CUDA_VISIBLE_DEVICES'])"
    assert shell(sys.executable, "-c", settle).stdout == "4,6\n" and Path("opened").read_text() == "6"
