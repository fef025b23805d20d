"""The examination, on a made-up TensorFlow of real shared libraries. test_real_installs.py has the real ones."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import shared_library

import hpcflow
from hpcflow.worker.format import programs
from hpcflow.worker.probe import libraries

NEEDED = ["cudart.so.11.0", "cublas.so.11", "cufft.so.10", "curand.so.10", "cusolver.so.11", "cusparse.so.11"]
V100 = ("Tesla V100-SXM2-16GB", "7.0")


@pytest.fixture
def site_packages(tmp_path, monkeypatch):
    """TensorFlow 2.14 with no library at hand but the driver's."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "tensorflow-2.14.0.dist-info").mkdir()
    shared_library(packages / "tensorflow/python/_pywrap_tensorflow_internal.so")
    runpath = "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../nvidia/cublas/lib"
    shared_library(packages / "tensorflow/libtensorflow_framework.so.2", None, runpath)
    for name, text in {
        "__init__.py": "raise SystemExit('TensorFlow was imported')",
        "python/platform/build_info.py": "build_info = dict([('is_cuda_build', True)])",
        "include/third_party/gpus/cuda/cuda_config.h": '#define TF_CUDA_VERSION "11.8"\n#define TF_CUDNN_VERSION "8"',
    }.items():
        (packages / "tensorflow" / name).parent.mkdir(parents=True, exist_ok=True)
        (packages / "tensorflow" / name).write_text(text)
    shared_library("lib/libcuda.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "lib"))
    return packages


@pytest.fixture
def toolkit(site_packages):
    for name in NEEDED:
        shared_library(f"lib/lib{name}")
    Path("lib/libcudnn.so.8").symlink_to(shared_library("lib/libcudnn.so.8.9.7", "libcudnn.so.8").name)
    return Path("lib")


def examine():
    return hpcflow.check_cuda(python="./env/bin/python")


def said(report, severity="error"):
    return {found.part: f"{found.message} | {found.fix}" for found in report.findings if found.severity == severity}


@pytest.mark.parametrize("driver", ["470.57.02", "535.104.05"])
def test_a_sound_machine_passes_with_an_old_or_a_new_nvidia_smi(toolkit, nvidia_smi, driver):
    nvidia_smi(gpus=[V100, ("NVIDIA A100-SXM4-40GB MIG", "8.0")], driver=driver)
    report = examine()
    assert report.works is True
    assert [card["driver"] for card in report.details["machine"]["nvidia_smi"]["gpus"]] == [driver] * 2


def test_with_no_arguments_it_examines_the_python_on_the_path(toolkit, nvidia_smi, cli, monkeypatch, tmp_path):
    nvidia_smi(gpus=[V100], driver="535.104.05")
    monkeypatch.setenv("PATH", f"{tmp_path}/env/bin:{tmp_path}/driver")
    monkeypatch.setenv("LOADEDMODULES", "gcc/9:cuda/11.8.0")
    result = cli("check-cuda")
    assert result.returncode == 0
    for words in ("2.14.0, built for CUDA 11.8", "gcc/9 cuda/11.8.0", V100[0]):
        assert words in result.stdout


def test_only_what_the_loader_would_take_counts(toolkit, site_packages):
    (toolkit / "libcufft.so.10").write_text("not a library")
    (toolkit / "libcudnn.so.8.9.7").unlink()
    (site_packages / "nvidia/cublas/lib").mkdir(parents=True)
    (toolkit / "libcublas.so.11").rename(site_packages / "nvidia/cublas/lib/libcublas.so.11")
    shared_library(toolkit / "libcusparse.so.11", None, shared_library("elsewhere/libnvJitLink.so.11"))
    report = examine()
    assert report.details["machine"]["missing_libraries"] == ["libcufft.so.10", "libcudnn.so.8", "libnvJitLink.so.11"]
    assert set(said(report)) == {"cuda", "cudnn"}
    assert "tensorflow[and-cuda]==2.14.0" in said(report)["cuda"]


def test_a_wheel_that_tensorflow_does_not_look_in_is_pointed_out(toolkit, site_packages):
    (toolkit / "libcudnn.so.8").unlink()
    shared_library(site_packages / "nvidia/cudnn/lib/libcudnn.so.8")
    assert f"export LD_LIBRARY_PATH={site_packages}/nvidia/cudnn/lib" in said(examine())["cudnn"]


def test_the_cudnn_that_would_be_loaded_is_the_one_that_is_judged(toolkit, monkeypatch, tmp_path):
    old = shared_library("old/libcudnn.so.8.1.0", "libcudnn.so.8")
    old.with_name("libcudnn.so.8").symlink_to(old.name)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/old:{tmp_path}/lib")
    assert "would refuse 8.1.0" in said(examine())["cudnn"]


def test_a_library_under_a_false_name_warns(toolkit):
    shared_library(toolkit / "libcusolver.so.11", "libcusolver.so.12")
    assert "only a link to libcusolver.so.12" in said(examine(), "warning")["cuda"]


@pytest.mark.parametrize(
    ("machine", "works", "part", "words"),
    [
        ({"failure": "no devices"}, None, "gpu", "compute nodes may still have GPUs"),
        ({"failure": "no driver"}, None, "gpu", "couldn't communicate"),
        ({"failure": "no library"}, None, "gpu", "libnvidia-ml.so"),
        ({"failure": "off the bus"}, None, "driver", "could not query the GPUs"),
        ({"failure": "off the bus", "gpus": [V100], "driver": "535.54.03"}, False, "gpu", "device handle"),
        ({"failure": "mismatch"}, False, "driver", "restart the machine"),
        ({"gpus": [V100], "driver": "418.67"}, False, "driver", "450.80.02"),
        ({"gpus": [V100, ("GRID K520", "3.0")], "driver": "470.57.02"}, False, "gpu", "K520"),
        ({"gpus": [("NVIDIA Z1", "15.0")], "driver": "700.1"}, None, "gpu", "newer than"),
    ],
)
def test_each_answer_of_nvidia_smi_is_understood(toolkit, nvidia_smi, machine, works, part, words):
    nvidia_smi(**machine)
    report = examine()
    assert report.works is works
    assert words in said(report, "warning" if works is None else "error")[part]


def test_a_hung_nvidia_smi_is_given_up(nvidia_smi, monkeypatch):
    nvidia_smi(failure="hang")
    monkeypatch.setattr(programs, "TIMEOUT_SECONDS", 0.5)
    assert programs.nvidia_smi() == {"exit_status": None, "gpus": [], "complaint": "no answer in 0.5 seconds"}


def test_inside_a_job_no_gpu_is_a_no(toolkit, nvidia_smi, monkeypatch):
    nvidia_smi(failure="no devices")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert "--gpus-per-node" in said(examine())["gpu"]


def test_hidden_gpus_are_a_no(toolkit, nvidia_smi, monkeypatch):
    nvidia_smi(gpus=[V100], driver="535.104.05")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert "hides every GPU" in said(examine())["gpu"]


def test_forward_compatibility_lifts_an_old_driver(toolkit, nvidia_smi, monkeypatch, tmp_path):
    nvidia_smi(gpus=[V100], driver="418.67")
    compat = shared_library("cuda/compat/libcuda.so.520.61.05", "libcuda.so.1")
    compat.with_name("libcuda.so.1").symlink_to(compat.name)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/cuda/compat:{tmp_path}/lib")
    assert examine().works is True


def test_on_a_site_the_fix_is_a_module_line(site_packages, monkeypatch):
    (site_packages / "tensorflow-2.14.0.dist-info").rename(site_packages / "tensorflow-2.12.0.dist-info")
    monkeypatch.setenv("HPCFLOW_CLUSTER", "pitzer-rhel9")
    assert "module load python/3.10 cuda/11.8.0" in said(examine())["cuda"]


def test_no_tensorflow_is_an_answer():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    report = examine()
    assert report.works is None
    assert "TensorFlow is not installed" in said(report, "warning")["python"]


def test_the_real_cpu_wheel_is_known_for_what_it_is(worker_environment):
    report = hpcflow.check_cuda(python=worker_environment / "bin" / "python")
    assert report.details["machine"]["missing_libraries"] == []
    assert "pip uninstall tensorflow-cpu" in said(report)["cuda"]


@pytest.mark.parametrize(("release", "refused"), [("2.20.0", False), ("2.21.0", True)])
def test_a_missing_nvml_matters_to_the_releases_that_load_it(toolkit, site_packages, nvidia_smi, release, refused):
    nvidia_smi(gpus=[V100], driver="535.104.05")
    (site_packages / "tensorflow-2.14.0.dist-info").rename(site_packages / f"tensorflow-{release}.dist-info")
    if any(Path(folder, "libnvidia-ml.so.1").exists() for folder in libraries._DEFAULT_FOLDERS):
        pytest.skip("needs a GPU to be absent, and its driver")
    assert ("libnvidia-ml.so.1" in said(examine()).get("driver", "")) == refused
    shared_library("lib/libnvidia-ml.so.1")
    assert "driver" not in said(examine())
