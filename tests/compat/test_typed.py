"""Versions and names as people type or paste them."""

import pytest

from hpcflow.compat import gpus, numbers
from hpcflow.findings import InputError


@pytest.mark.parametrize(
    ("part", "typed", "meant"),
    [
        ("cuda", "V10.1.243", "10.1.243"),
        ("cuda", "cuda/11.8.0", "11.8.0"),
        ("cuda", "CUDA/11.1.1-GCC-10.2.0", "11.1.1"),
        ("cuda", "Cuda compilation tools, release 11.2, V11.2.152", "11.2"),
        ("cuda", "cuda_11.8.r11.8/compiler.31833905_0", "11.8"),
        ("cuda", "cudatoolkit=10.1", "10.1"),
        ("cuda", "cu118", "11.8"),
        ("cuda", "cuda-12-2", "12.2"),
        ("cuda", "11,2", "11.2"),
        ("cuda", "nvidia-cuda-runtime-cu12==12.5.82", "12.5.82"),
        ("cudnn", "8.9.7.29", "8.9.7.29"),
        ("cudnn", "cudnn/8.9.7.29-12", "8.9.7.29"),
        ("cudnn", "cuDNN/8.4.1.50-CUDA-11.7.0", "8.4.1.50"),
        ("cudnn", "libcudnn8=8.6.0.163-1+cuda11.8", "8.6.0.163"),
        ("cudnn", "libcudnn.so.7.6.5", "7.6.5"),
        ("cudnn", "cudnn-10.1-linux-x64-v7.6.5.32.tgz", "7.6.5.32"),
        ("cudnn", "cudnn-linux-x86_64-8.9.7.29_cuda12-archive", "8.9.7.29"),
        ("cudnn", "nvidia-cudnn-cu12 9.3.0.75", "9.3.0.75"),
        ("cudnn", "7605", "7.6.5"),
        ("cudnn", "91002", "9.10.2"),
        ("driver", "| NVIDIA-SMI 535.54.03   Driver Version: 535.54.03   CUDA Version: 12.2 |", "535.54.03"),
        ("driver", "R470", "470"),
        ("driver", "nvidia-driver-535", "535"),
        ("driver", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  460.27.04", "460.27.04"),
        ("tensorflow", "2.15.0.post1", "2.15.0"),
        ("tensorflow", " tensorflow-gpu==1.15.5 ", "1.15.5"),
        ("tensorflow", "v2.4.0-rc4-71-g582c8d236cb", "2.4.0"),
        ("tensorflow", "2.10.x", "2.10"),
        ("tensorflow", "TF2.3", "2.3"),
        ("python", "Python 3.8.10", "3.8.10"),
        ("python", "python/3.6-conda5.2", "3.6"),
        ("python", "cp310", "3.10"),
    ],
)
def test_a_version_is_found_in_what_was_pasted(part, typed, meant):
    assert str(numbers.parse(part, typed)) == meant


@pytest.mark.parametrize(
    ("part", "typed"), [("cuda", "latest"), ("tensorflow", "2"), ("python", "3"), ("cuda", "9" * 99)]
)
def test_what_names_no_one_version_is_refused(part, typed):
    with pytest.raises(InputError, match=f"--{part}"):
        numbers.parse(part, typed)


CARDS = {
    "3.5": ["Tesla K40m", "K20Xm", "GeForce GTX TITAN Black"],
    "3.7": ["k80"],
    "5.0": ["GeForce 940MX", "GTX 960M", "GTX 750 Ti"],
    "5.2": ["Tesla M60", "GTX 970", "GeForce GTX TITAN X"],
    "6.0": ["Tesla P100-PCIE-16GB", "gpu:p100:1"],
    "6.1": ["GTX1080Ti", "1060 6GB", "TITAN X (Pascal)", "TitanXp", "Quadro P4000", "Tesla P40", "MX150"],
    "7.0": ["Tesla V100-SXM2-16GB", "v100-32g", "V100S", "TitanV", "TeslaV100"],
    "7.5": ["Tesla T4", "2080ti", "RTX 2070 Super", "GTX 1660 Ti", "Quadro RTX 5000", "QuadroRTX6000", "TITAN RTX"],
    "8.0": ["a100", "NVIDIA A100 80GB PCIe", "a100_80gb", "A30", "sm_80"],
    "8.6": ["rtx3090", "A10", "A10G", "NVIDIA RTX A4000", "RTXA6000", "RTX 3060 Laptop GPU", "a40", "8.6"],
    "8.9": ["L4", "L40S", "GEFORCE GTX 4090", "RTX 6000 Ada Generation", "RTX6000Ada", "RTX 5000 Ada"],
    "9.0": ["NVIDIA H100 80GB HBM3", "h200", "NVIDIA GH200 480GB"],
    "10.0": ["B200", "GB200"],
    "12.0": ["5070TI", "NVIDIA GeForce RTX 5090", "RTXPRO6000", "RTX PRO 6000 Blackwell Server Edition"],
    "None": ["RTX 6090", "R200", "gpu", "X1080Z9"],
}


@pytest.mark.parametrize(("name", "capability"), [(name, cc) for cc, names in CARDS.items() for name in names])
def test_a_gpu_is_known_by_any_of_its_names(name, capability):
    assert str(gpus.identify(name).capability) == capability
