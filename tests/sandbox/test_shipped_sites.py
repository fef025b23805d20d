"""Each shipped GPU site's own setup.sh and job.txt, unedited, on separate hosts with the real GPU wheels."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import ROOT, SUPPORT, Shell, assert_one_model, harsh_sandbox, record

from hpcflow.bash.templates import piece
from hpcflow.compat import tables
from hpcflow.sandbox import installs, toolchains
from hpcflow.sites.loader import load_site

pytestmark = pytest.mark.full
QUICKLY = ["--", "--epochs", "1"]


def by_hand(shell, *words):
    shell("hpcflow", "render", words[0], "--nodes", "2", "--account", "abc", "--out", "run", *words[1:])
    print(shell("bash", "setup.sh", cwd="run").stderr)
    result = shell("sbatch", "--wait", "job.txt", cwd="run", status=None)
    assert result.returncode == 0, "".join(log.read_text() for log in Path("run").glob("slurm-*.out"))


def assert_a_card_each(shell, per_node):
    rows = shell.summary("run")
    logs = [Path(f"run/attempt_1/worker_{rank}/stderr").read_text() for rank in range(len(rows))]
    claims = [re.findall(r"claimed the simulated GPUs \[(.*)\] of (\S+);", log) for log in logs]
    hosts = sorted({row["host"] for row in rows})
    assert len(hosts) == 2
    assert sorted(claims) == sorted([(str(card), host)] for host in hosts for card in range(per_node))
    assert [claim[0][1] for claim in claims] == [row["host"] for row in rows]
    assert all(row["device"].startswith("pretend GPU") for row in rows)


@pytest.mark.parametrize(
    ("site", "per_node", "horovod_for"),
    [
        ("pitzer", 2, "70"),
        ("pitzer-rhel9", 2, "70"),
        ("ascend", 2, "80"),
        ("cardinal", 4, None),
        ("narval", 4, None),
        ("bridges2", 8, "70"),
        ("perlmutter", 4, "80"),
    ],
)
def test_mnist_trains_with_a_card_for_each_rank(site, per_node, horovod_for):
    with harsh_sandbox(site) as shell:
        assert "HPCFLOW_ALLOW_CPU" not in shell.variables
        by_hand(shell, "mnist", *QUICKLY)
        assert_one_model("run", 2 * per_node)
        assert_a_card_each(shell, per_node)
        assert shell.summary("run", "run")[0]["transport"] == ("MPI" if horovod_for else "gRPC")  # Never NCCL here.
    if horovod_for:
        assert record("run", 0, "training.json")["nccl_built"] is True
        assert record("run", 0, "probe.json")["built"]["gpu_code"] == horovod_for


@pytest.mark.parametrize(("site", "per_node"), [("pitzer-rhel9", 2), ("cardinal", 4), ("narval", 4)])
def test_a_horovod_script_gets_nccl_also_where_the_default_engine_is_another(site, per_node):
    with harsh_sandbox(site) as shell:
        by_hand(shell, ROOT / "examples/keras_horovod.py", "--", "--epochs", "1")
        assert_a_card_each(shell, per_node)
    assert record("run", 0, "training.json")["nccl_built"] is True


@pytest.mark.parametrize("tensorflow", ["2.16", "2.19", "2.22"])
def test_horovod_is_patched_for_a_newer_tensorflow_and_trains_one_model(tensorflow):
    with harsh_sandbox("cardinal") as shell:
        by_hand(shell, SUPPORT / "keras_2_horovod.py", "--tensorflow", tensorflow, "--gpus-per-node", "1")
    endings = [Path(f"run/attempt_1/worker_{rank}/stdout").read_text().splitlines()[-1] for rank in (0, 1)]
    assert endings[0] == endings[1] and endings[0].startswith("tf_keras ")
    assert record("run", 0, "training.json")["nccl_built"] is True


def gpu_code(library):
    """The GPUs that it has machine code for, and those that it has PTX for."""
    cuobjdump = ROOT / ".cache/cuobjdump/bin/cuobjdump"
    if not cuobjdump.exists():
        pytest.skip("needs cuobjdump, which .ci/full installs")
    listed = subprocess.run([cuobjdump, "--list-elf", "--list-ptx", library], capture_output=True, text=True).stdout
    return [{int(number) for number in re.findall(rf"sm_(\d+)[a-z]?\.{kind}", listed)} for kind in ("cubin", "ptx")]


@pytest.mark.parametrize(
    ("site", "options", "card", "compiles_at_start"),
    [
        ("pitzer-rhel9", [], 70, False),
        ("pitzer-rhel9", ["--engine", "tf"], 70, False),
        ("bridges2", [], 70, False),
        ("cardinal", [], 90, False),
        ("cardinal", ["--engine", "horovod"], 90, True),
    ],
)
def test_the_binaries_hold_code_that_the_card_can_run(site, options, card, compiles_at_start):
    with harsh_sandbox(site) as shell:
        said = shell("hpcflow", "render", "mnist", "--out", "run", *options).stderr
        shell("bash", "run/setup.sh")
        key = json.loads(Path("run/plan.json").read_text())["environment_key"]
        (packages,) = Path(shell.variables["HPCFLOW_CACHE_DIR"], "environments", key).glob("lib/*/site-packages")
    cudnn = [path for path in packages.glob("nvidia/cudnn/lib/*") if re.search("_(ops|cnn|adv|engines_pre)", path.name)]
    assert len(cudnn) >= 4 and [path.name for path in cudnn if card not in gpu_code(path)[0]] == []
    machine_code, ptx = gpu_code(packages / "tensorflow/libtensorflow_cc.so.2")
    assert (card not in machine_code) == compiles_at_start == ("no machine code" in said)
    assert card in machine_code or min(ptx) <= card


@pytest.mark.parametrize(
    ("wanted", "has_v100"), [(tables.CUDNN_PIN, True), (f"nvidia-cudnn-cu12=={tables.CUDNN_DROPS_OLD_GPUS}.*", False)]
)
def test_the_pin_on_cudnn_is_where_the_v100_was_dropped(wanted, has_v100):
    with tempfile.TemporaryDirectory() as folder:
        installs.uv("pip", "install", "--target", folder, "--no-deps", "--no-cache", wanted)
        assert (70 in gpu_code(Path(folder, "nvidia/cudnn/lib/libcudnn_cnn.so.9"))[0]) == has_v100


def test_a_real_nvcc_that_refuses_the_modules_gcc_is_given_the_systems(tmp_path):
    """CUDA 12.2 stops at GCC 12, as 11.8 does at 11."""
    site = load_site("ascend", {"modules": {"available": ["cuda/12.2.2", "gcc/13.3.0"]}})
    behind = toolchains.behind_modules(site) or pytest.skip("needs micromamba")
    function = piece("horovod/find_nccl.sh.j2", switch="NCCL", toolkits=[], gpu_code="70")
    shell = Shell(dict(os.environ)).changed(
        PATH=f"{behind['gcc/13.3.0'].bin}:{behind['cuda/12.2.2'].bin}:/usr/bin:/bin"
    )
    said = shell(
        "bash", "-c", f'environment={tmp_path} log=log\n{function}\nfind_nvcc 12.2 && echo "$CUDAHOSTCXX"'
    ).stdout
    assert said == "/usr/bin/c++\n" and "gcc versions later than 12 are not supported" in Path("log").read_text()


@pytest.mark.parametrize("has_nccl", [True, False])
def test_oscs_stack_on_cuda_11_trains_though_its_nvcc_refuses_the_modules_gcc(has_nccl):
    """RHEL 9's own GCC is 11. Whether OSC's CUDA module has an NCCL beside its cuDNN is not known."""
    cuda, gcc = ROOT / ".cache/cuda11", shutil.which("g++-11")
    if not (cuda.exists() and gcc):
        pytest.skip("needs nvcc 11.8 and Debian's g++-11, which .ci/full installs")
    Path("system").mkdir()
    Path("system/g++").symlink_to(gcc)
    Path("site.toml").write_text('extends = "pitzer-rhel9"\ndefaults.tensorflow = "2.14.1"')
    with harsh_sandbox(Path("site.toml").resolve()) as shell:
        (wheels,) = toolchains.gpu_tensorflow("2.14.1", "3.10").glob("lib/*/site-packages/nvidia")
        shell = shell.changed(
            PATH=f"{cuda}/bin:{Path.cwd()}/system:{shell.variables['PATH']}",
            HPCFLOW_CACHE_DIR=Path(shell.variables["HPCFLOW_CACHE_DIR"], "" if has_nccl else "without-nccl"),
            LD_LIBRARY_PATH=wheels / "cudnn/lib",
            NCCL_HOME=wheels / "nccl" if has_nccl else None,
        )
        by_hand(shell, "mnist", *QUICKLY)
        assert_one_model("run", 4)
        assert_a_card_each(shell, 2)
    assert record("run", 0, "status.json")["versions"]["tensorflow"] == "2.14.1"
    assert record("run", 0, "training.json")["nccl_built"] is has_nccl
