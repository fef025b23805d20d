"""The examination of real GPU wheels, held against what TensorFlow's own loader and ldd say."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support import shared_library
from uv import find_uv_bin

import hpcflow

pytestmark = pytest.mark.full

# The function with which TensorFlow decides whether to use GPUs. It returns its status through the pointer.
TRY_LIBRARIES = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
library._ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv(ctypes.create_string_buffer(64))
"""


def install(python, *requirements):
    pyenv = sorted(Path.home().glob(f".pyenv/versions/{python}.*/bin/python"))
    subprocess.run([find_uv_bin(), "venv", "-q", "--python", pyenv[-1] if pyenv else python, "env"], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--python", "env", *requirements], check=True)
    return hpcflow.check_cuda(python="./env/bin/python")


def tensorflow_misses(machine):
    command = ["env/bin/python", "-c", TRY_LIBRARIES, machine["tensorflow"]["binary"]]
    log = subprocess.run(
        command, env=os.environ | {"TF_CPP_MAX_VLOG_LEVEL": "1"}, capture_output=True, text=True
    ).stderr
    assert "dynamic library" in log
    return set(re.findall(r"Could not load dynamic library '(.+?)'", log))


@pytest.mark.parametrize("version", ["2.22.0", "2.15.1"])
def test_a_gpu_wheel_without_its_nvidia_packages(version):
    report = install("3.11", f"tensorflow=={version}")
    machine = report.details["machine"]
    assert report.works is False
    assert {"libcudart.so.12", "libcublas.so.12"} < set(machine["missing_libraries"]) == tensorflow_misses(machine)


def test_a_current_gpu_wheel_with_them(nvidia_smi, monkeypatch):
    nvidia_smi(gpus=[("NVIDIA A100-SXM4-40GB", "8.0")], driver="570.26")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(shared_library("driver/libcuda.so.1").parent.absolute()))
    shared_library("driver/libnvidia-ml.so.1")
    report = install("3.11", "tensorflow[and-cuda]==2.22.0")
    assert (report.works, report.findings) == (True, [])
    assert tensorflow_misses(report.details["machine"]) == set()
    assert "/nvidia/cuda_nvcc/" in report.details["machine"]["xla"]["ptxas"]

    subprocess.run([find_uv_bin(), "pip", "uninstall", "-q", "--python", "env", "nvidia-cufft-cu12"], check=True)
    machine = hpcflow.check_cuda(python="./env/bin/python").details["machine"]
    assert set(machine["missing_libraries"]) == tensorflow_misses(machine) == {"libcufft.so.11"}


def test_an_old_tensorflow_gpu_wheel():
    report = install("3.6", "--no-deps", "tensorflow-gpu==1.9.0")
    folder = report.details["machine"]["tensorflow"]["folder"]
    linked = subprocess.check_output(["ldd", f"{folder}/python/_pywrap_tensorflow_internal.so"], text=True)
    not_found = set(re.findall(r"(\S+) => not found", linked)) - {"libcuda.so.1"}
    assert {"libcublas.so.9.0", "libcudnn.so.7"} < set(report.details["machine"]["missing_libraries"]) == not_found
    assert "fail at import" in next(found.message for found in report.findings if found.severity == "error")


def test_a_wheel_that_keeps_its_files_in_tensorflow_core():
    report = install("3.7", "--no-deps", "tensorflow-gpu==2.0.0")
    names = ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse")
    assert report.details["machine"]["missing_libraries"] == [
        *(f"lib{name}.so.10.0" for name in names),
        "libcudnn.so.7",
    ]
