"""Discovery, on real Slurm, Lmod and Environment Modules."""

import contextlib
import getpass
import json
import os
import sys
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
from support import ROOT, SLURM_SITES, Shell, assert_one_model, start_sandbox
from support.accounting import slurmdbd

import hpcflow
from hpcflow.discovery import hardware
from hpcflow.sandbox import machine, slurm_config
from hpcflow.sites.loader import load_site
from hpcflow.slurm import inventory


def discovered(shell, *options):
    shell("hpcflow", "sites", "discover", "--out", "found.toml", *options)
    return load_site("found.toml")


def shape(site):
    def nodes(partition):
        return {
            (n.cores, n.threads_per_core, n.gpus, n.gres_type) for n in map(site.node_types.get, partition.node_types)
        }

    return {name: (nodes(one), one.max_time, one.min_nodes) for name, one in site.partitions.items()}


@pytest.mark.parametrize("cluster", SLURM_SITES)
@pytest.mark.full
def test_a_shipped_site_is_found_again_in_its_sandbox(cluster):
    with contextlib.contextmanager(start_sandbox)(cluster, trains=False) as shell:
        assert shape(discovered(shell)) == shape(load_site(cluster))
        for site in (cluster, "found.toml"):
            assert "agrees with the cluster" in shell("hpcflow", "sites", "check", site).stdout
            shell("sbatch", "--test-only", "job.txt", cwd=hpcflow.render("mnist", cluster=site, nodes=2).path)


@pytest.mark.full
def test_mnist_trains_from_the_discovered_file_alone(owens):
    discovered(owens)
    assert "extends" not in Path("found.toml").read_text()
    words = ["--cluster", "found.toml", "--nodes", "2", "--out", "run", "--wait", "--", "--epochs", "1"]
    owens("hpcflow", "run", "mnist", *words)
    assert_one_model("run", 2)


def test_drift_is_listed(owens):
    Path("old.toml").write_text(
        'extends = "owens"\nmpi.pmi = "pmi3"\nnode_types.gpu.gpus = 2\npartitions.debug.max_time = "2h"\n'
        'partitions.gpu = { node_types = ["gpu"] }\nstacks."1.9.0".cuda_modules = ["cuda/9.2.148"]'
    )
    findings = json.loads(owens("hpcflow", "sites", "check", "old.toml", "--json", status=1).stdout)
    assert {found["message"] for found in findings} == {
        "node_types.gpu.gpus is 2, but on the most similar nodes it is 1",
        "partitions.debug.max_time is 02:00:00, but on the cluster it is 01:00:00",
        "the partition gpu is not on the cluster",
        "the module cuda/9.2.148 is not on the cluster",
        "srun has no MPI plugin pmi3",
    }


NODES = {
    "c1": "Sockets=2 CoresPerSocket=16 ThreadsPerCore=2 RealMemory=191000 Features=skylake,rack1",
    "c2": "Sockets=2 CoresPerSocket=16 ThreadsPerCore=2 RealMemory=191500 Features=skylake,rack2",
    "a1": "CPUs=64 Sockets=2 CoresPerSocket=32 ThreadsPerCore=2 RealMemory=500000 Gres=gpu:a100:4",
    "v1": "CPUs=24 RealMemory=90000 Gres=gpu:2 Features=V100",
    "m1": "CPUs=16 RealMemory=64000 Gres=gpu:t4:1,gpu:rtx6000:2",
    "x1": "CPUs=8 RealMemory=32000 Gres=gpu:tesla:1",
}
PARTITIONS = """
PartitionName=all Nodes=ALL MaxTime=2-0 Default=YES
PartitionName=accel Nodes=a1,v1,m1,x1 MaxTime=UNLIMITED QoS=short
PartitionName=half Nodes=c1 MaxTime=90
PartitionName=physics Nodes=a1 AllowAccounts=physics
PartitionName=secret Nodes=c2 Hidden=YES
PartitionName=repair Nodes=c2 State=DOWN
"""


@pytest.fixture(scope="module")
def campus():
    """A cluster that no site file describes, with accounting."""
    write = slurm_config.write

    def by_hand(folder, *more):
        write(folder, *more)
        kept = [one for one in (folder / "slurm.conf").read_text().splitlines() if not one.startswith(("Node", "Part"))]
        address, devices = machine.loopback_address(), []
        for (name, fitted), port in zip(NODES.items(), machine.free_ports(len(NODES)), strict=True):
            kept.append(f"NodeName={name} NodeHostname=localhost NodeAddr={address} Port={port} {fitted}")
            (folder / "spool" / name).mkdir()
            (folder / "tmp" / name).mkdir()
        for name, kind, files in [
            ("a1", "a100", "[0-3]"),
            ("v1", "", "[0-1]"),
            ("m1", "t4", "0"),
            ("m1", "rtx6000", "[1-2]"),
            ("x1", "tesla", "0"),
        ]:
            devices.append(f"NodeName={name} Name=gpu {f'Type={kind}' if kind else ''} File={folder}/gpu{files}")
        (folder / "gres.conf").write_text("\n".join([*devices, ""]))
        (folder / "slurm.conf").write_text("\n".join([*kept, *lines, PARTITIONS]))
        before_start = Shell(os.environ | {"SLURM_CONF": str(folder / "slurm.conf")})
        for words in ("cluster cardinal", "account bio,chem,physics", "qos short MaxWall=3:00:00"):
            before_start("sacctmgr", "-i", "add", *words.split())
        before_start("sacctmgr", "-i", "add", "user", getpass.getuser(), "account=bio,chem")

    with slurmdbd() as lines, contextlib.ExitStack() as stack:
        with mock.patch.object(slurm_config, "write", by_hand):
            shell = stack.enter_context(contextlib.contextmanager(start_sandbox)("cardinal", trains=False))
        yield shell


def test_a_cluster_that_no_site_file_made(campus):
    site, text = discovered(campus), Path("found.toml").read_text()
    assert {
        (n.count, n.cores, n.threads_per_core, n.gpus, n.gres_type, n.gpu_model) for n in site.node_types.values()
    } == {
        (2, 32, 2, 0, None, None),
        (1, 64, 1, 4, "a100", "a100"),
        (1, 24, 1, 2, None, "V100"),
        (1, 16, 1, 3, None, None),
        (1, 8, 1, 1, "tesla", None),
    }
    assert {name: (one.max_time, one.max_nodes, one.automatic) for name, one in site.partitions.items()} == {
        "all": (timedelta(days=2), None, True),
        "accel": (timedelta(hours=3), None, True),
        "half": (timedelta(minutes=90), 1, True),
        "physics": (None, None, False),
        "repair": (None, 1, False),
    }
    assert "accounts: bio, chem" in text
    assert "# unknown: gpu_model and driver" in text
    assert not any(node.driver for node in site.node_types.values())
    for gpus in (0, 1, 4):
        campus(
            "sbatch",
            "--test-only",
            "job.txt",
            cwd=hpcflow.render("mnist", cluster="found.toml", gpus_per_node=gpus).path,
        )


def test_a_probe_adds_the_driver_and_the_model(campus, nvidia_smi, tmp_path):
    nvidia_smi(gpus=[("Tesla P40", "6.1")], driver="535.104.05")
    site = discovered(campus.changed(PATH=f"{tmp_path / 'driver'}:{campus.variables['PATH']}"), "--probe")
    probed = next(node for node in site.node_types.values() if node.gres_type == "tesla")
    assert (probed.gpu_model, probed.driver) == ("Tesla P40", "535.104.05")
    assert "nvidia-smi said on x1" in Path("found.toml").read_text()
    assert "The probe failed" in campus("hpcflow", "sites", "discover", "--probe").stdout


def write_modules(tree, modules, suffix=""):
    for name, text in modules.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / f"{name}{suffix}").write_text(text if suffix else f"#%Module\n{text}\n")


def test_an_lmod_hierarchy_gives_one_branch_that_really_loads(campus, tmp_path):
    def opens(branch):
        return f'prepend_path("MODULEPATH", "{tmp_path / branch}")'

    core = {"gcc/11.2.0": opens("gcc"), "intel/2021": opens("intel"), "cuda/11.2.2": "", "cuda/10.1.243": ""}
    write_modules(tmp_path / "core", core | {"cudnn/8.1.1-cuda11.2": "", "cudnn/8.1.1-cuda10.2": ""}, ".lua")
    write_modules(tmp_path / "gcc", {"openmpi/4.1.1": "", "python/3.9.6": "", "nccl/2.8.4-cuda11.2": ""}, ".lua")
    write_modules(tmp_path / "intel", {"impi/2021.4": "", "python/3.8.2": ""}, ".lua")
    (tmp_path / "shims").mkdir()  # The user's own Python, as pyenv offers it, is no module's.
    (tmp_path / "shims/python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"')
    (tmp_path / "shims/python").chmod(0o755)
    shell = campus.changed(MODULEPATH=tmp_path / "core", PATH=f"{tmp_path / 'shims'}:{campus.variables['PATH']}")
    site = discovered(shell)
    assert (site.modules.first, site.mpi.modules, site.mpi.pmi) == (("gcc/11.2.0",), ("openmpi/4.1.1",), "pmix")
    assert site.stacks["2.11"].cuda_modules == ("cuda/11.2.2", "cudnn/8.1.1-cuda11.2")
    stack = site.stacks["2.11"]
    assert (stack.python_module, stack.modules) == (
        "python/3.9.6",
        ("nccl/2.8.4-cuda11.2",),
    )
    assert "2.4" not in site.stacks  # It has no wheel for Python 3.9.
    plan = json.loads((hpcflow.render("mnist", cluster="found.toml", tensorflow="2.11").path / "plan.json").read_text())
    loaded = shell("bash", "-c", f"module load {' '.join(plan['modules'])} && echo $LOADEDMODULES").stdout
    assert loaded.strip().split(":") == plan["modules"]


def test_environment_modules_and_a_sites_own_tensorflow(campus, tmp_path):
    program = next(ROOT.glob(".cache/environment-modules/usr/lib/*/modulecmd.tcl"), None)
    if program is None:
        pytest.skip("needs Debian's environment-modules, which .ci/run unpacks")
    campus(sys.executable, "-m", "venv", "--without-pip", "tf")
    package = next(Path("tf").glob("lib/*/site-packages"))
    (package / "tensorflow-2.13.1.dist-info").mkdir()
    (package / "tensorflow/python/platform").mkdir(parents=True)
    (package / "tensorflow/python/_pywrap_tensorflow_internal.so").touch()
    (package / "tensorflow/python/platform/build_info.py").write_text("build_info = {'is_cuda_build': True}")
    modules = {"tensorflow/2.13": f"prepend-path PATH {tmp_path}/tf/bin", "tensorflow/2.4.1": "", "mpich/4.0": ""}
    write_modules(tmp_path / "tcl", modules | {"cuda11.8/toolkit/11.8.0": ""})
    (tmp_path / "tcl/mpich/.version").write_text("#%Module\nset ModulesVersion 4.0\n")
    site = discovered(campus.changed(LMOD_CMD=None, MODULES_CMD=program, MODULEPATH=tmp_path / "tcl"))
    assert (site.modules.system, site.mpi.modules, site.mpi.pmi) == ("environment-modules", ("mpich/4.0",), "pmi2")
    assert "cuda11.8/toolkit/11.8.0" in site.modules.available
    assert {name: (one.build, one.python_module) for name, one in site.stacks.items()} == {
        "2.13.1": ("site", "tensorflow/2.13")
    }
    assert "unknown: the Python version of tensorflow/2.4.1" in Path("found.toml").read_text()


def test_what_newer_slurms_print_is_read_too():
    line = (
        "NodeName=g1 Arch=x86_64 CoresPerSocket=48  CPUAlloc=0 CPUEfctv=92 CPUTot=96 AvailableFeatures=(null) "
        "Gres=gpu:h100:4(S:0,1),shard:h100:16(S:0-1),pfsdir:no_consume:1 OS=Linux 5.14 #1 RealMemory=1000 Sockets=2 "
        "MemSpecLimit=100 ThreadsPerCore=1 Partitions=a,b  CfgTRES=cpu=92,mem=1000M Reason=set Gres=gpu:9 [root@2026]"
    )
    (fields,) = inventory.records(line, "NodeName")
    assert inventory.node(fields) == inventory.Node("g1", 92, 1, 900, (("h100", 4),), (), ("a", "b"), "x86_64")


def test_off_a_cluster_and_over_a_file_nothing_is_written(cli):
    Path("mine.toml").write_text("mine")
    assert "login node" in cli("sites", "discover", "--out", "new.toml").stderr
    assert cli("sites", "discover", "--out", "mine.toml").returncode == 2
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def described(settings="", partition="", node=""):
    nodes = f"NodeName=g1 CPUTot=32 RealMemory=256000 Gres=gpu:a100:4 Partitions=gpu {node}"
    live = inventory.Inventory(
        dict([settings.split("=")] if settings else []),
        list(map(inventory.node, inventory.records(nodes, "NodeName"))),
        [
            inventory.partition(one, None, {})
            for one in inventory.records(f"PartitionName=gpu {partition}", "PartitionName")
        ],
        None,
        None,
        [],
    )
    draft = hardware.Draft()
    hardware.describe(live, draft)
    return draft.values


@pytest.mark.parametrize(
    ("settings", "partition", "asks"),
    [
        ("DefMemPerCPU=256", "DefMemPerNode=UNLIMITED", True),
        ("DefMemPerNode=2048", "", True),
        ("DefMemPerNode=UNLIMITED", "DefMemPerCPU=512", True),
        ("DefMemPerCPU=256", "DefMemPerCPU=4000", False),
        ("DefMemPerNode=UNLIMITED", "DefMemPerNode=UNLIMITED", False),
    ],
)
def test_every_default_of_memory_is_read(settings, partition, asks):
    assert described(settings, partition).get("asks_for_memory", False) == asks


def test_a_gpu_beside_an_arm_processor_is_marked():
    (node,) = described(node="Arch=aarch64")["node_types"].values()
    assert hpcflow.check_cuda(tensorflow="2.15", gpu=node["gpu_model"]).works is False
