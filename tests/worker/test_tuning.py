import os
import sys

import pytest

from hpcflow.worker.supervision import tuning


@pytest.fixture
def job(monkeypatch):
    def be(cpus=range(8), rank=0, workers=2, gpus=0, **more):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus))
        ours = {"LAUNCHER": "spawn", "RANK": rank, "WORKERS": workers, "NODE_GPUS": gpus}
        for name, value in ({f"HPCFLOW_{name}": value for name, value in ours.items()} | more).items():
            monkeypatch.setenv(name, str(value))

    monkeypatch.setattr(tuning, "_NCCL_FILES", ["nccl.conf"])
    return be


@pytest.mark.parametrize(("workers", "shares"), [(1, [8]), (2, [4, 4]), (3, [2, 3, 3]), (8, [1] * 8)])
def test_local_workers_divide_the_machine(job, workers, shares):
    parts = [job(rank=rank, workers=workers) or tuning.own_cores() for rank in range(workers)]
    assert (list(map(len, parts)), sorted(cpu for part in parts for cpu in part)) == (shares, list(range(8)))


@pytest.mark.parametrize("how", [{"workers": 10}, {"SLURM_CPUS_PER_TASK": 2}])
def test_nobody_is_tied_where_cores_are_short_or_slurm_has_placed_them(job, how):
    job(**how)
    assert len(tuning.own_cores()) == 8


def test_threads_follow_the_grant_unless_the_user_says_otherwise(job):
    job(SLURM_CPUS_PER_TASK=3)
    variables = tuning.tuned({"OMP_NUM_THREADS": "7"})
    assert (variables["TF_NUM_INTRAOP_THREADS"], variables["OMP_NUM_THREADS"]) == ("3", "7")
    assert "TF_FORCE_GPU_ALLOW_GROWTH" not in variables


def test_code_that_the_driver_compiles_for_a_newer_gpu_is_kept(job):
    job(gpus=1)
    assert tuning.tuned({})["CUDA_CACHE_MAXSIZE"] == "2147483648"


@pytest.mark.parametrize(("routed", "chosen"), [("eth0 ib0", "ib"), ("nmn0 hsn0 hsn1", "hsn"), ("virbr0 eno1", "^lo")])
def test_nccl_is_told_the_network_between_nodes(job, monkeypatch, tmp_path, routed, chosen):
    job(gpus=1)
    monkeypatch.setattr(tuning, "_ROUTES", tmp_path / "route")
    (tmp_path / "route").write_text("".join(f"{name}\t00000000\n" for name in ["Iface", *routed.split()]))
    assert tuning.tuned({"SLURM_NNODES": "2"})["NCCL_SOCKET_IFNAME"].split(",")[0] == chosen
    assert "NCCL_SOCKET_IFNAME" not in tuning.tuned({"SLURM_NNODES": "1"})
    (tmp_path / "nccl.conf").touch()
    assert "NCCL_SOCKET_IFNAME" not in tuning.tuned({"SLURM_NNODES": "2"})


@pytest.mark.parametrize(
    ("package", "pays"),
    [("tensorflow-2.9.1", True), ("tensorflow_cpu-2.15.1", True), ("tensorflow-2.22.0", False), ("numpy-2.1.0", False)],
)
def test_onednn_is_turned_on_only_where_it_pays(tmp_path, monkeypatch, package, pays):
    (tmp_path / f"{package}.dist-info").mkdir()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert tuning.onednn_pays() == pays
