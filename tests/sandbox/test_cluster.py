import ipaddress
import os
import signal
from pathlib import Path

import psutil
import pytest
from support import eventually, finish, need_slurm

from hpcflow.findings import HpcflowError
from hpcflow.sandbox import machine
from hpcflow.sandbox.cluster import sandbox


def processes_of(slurm_conf):
    found = psutil.process_iter(["environ", "status", "name"])
    return [
        p for p in found if (p.info["environ"] or {}).get("SLURM_CONF") == slurm_conf and p.info["status"] != "zombie"
    ]


def test_it_is_shaped_like_the_site(pitzer):
    lines = pitzer("sinfo", "-h", "-o", "%R %c %G %l %f").stdout.splitlines()
    assert "gpuparallel-quad 48 gpu:v100-32g:4 4-00:00:00 48core" in lines
    assert "serial-40core 40 (null) 7-00:00:00 40core" in lines
    assert pitzer("srun", "--gpus-per-node=2", "printenv", "CUDA_VISIBLE_DEVICES").stdout == "0,1\n"
    assert "cuda/9.2.88" in pitzer("bash", "-c", "module -t avail").stderr.split()


def test_its_daemons_listen_only_on_loopback(owens):
    connections = [c for process in processes_of(owens.variables["SLURM_CONF"]) for c in process.net_connections()]
    listening = [c.laddr.ip for c in connections if c.status == psutil.CONN_LISTEN]
    assert len(listening) >= 7
    assert all(ipaddress.ip_address(address).is_loopback for address in listening)


def test_it_forgets_a_real_cluster_says_what_is_pretend_and_passes_on_the_exit_status(laptop):
    need_slurm()
    outside = laptop.changed(SLURM_CONF="/real/slurm.conf", SLURM_CLUSTERS="real", SBATCH_PARTITION="real")
    result = outside("hpcflow", "sandbox", "--cluster", "owens", "--", "bash", "-c", "env; exit 7", status=7)
    assert "real" not in [line.partition("=")[2].strip("/").split("/")[0] for line in result.stdout.splitlines()]
    assert "HPCFLOW_ALLOW_CPU=1" in result.stdout
    assert "Simulated:" in result.stderr


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
def test_it_leaves_nothing_behind_however_it_ends(laptop, ending):
    need_slurm()
    script = """
        sbatch --wrap 'setsid sleep 600 & echo $SLURM_CONF > conf; srun sleep 600'
        until [[ -e leave ]]; do sleep 0.1; done
    """
    process = laptop.start("hpcflow", "sandbox", "--cluster", "owens", "--", "bash", "-c", script)
    slurm_conf = eventually(lambda: os.path.exists("conf") and Path("conf").read_text().strip())
    eventually(lambda: {"slurmctld", "sleep", "srun"} <= {found.info["name"] for found in processes_of(slurm_conf)})
    if ending:
        process.send_signal(ending)
        process.wait()
    Path("leave").touch()
    finish(process, status=None)
    assert processes_of(slurm_conf) == []
    assert not Path(slurm_conf).parent.exists()


def test_missing_packages_are_named(monkeypatch):
    monkeypatch.setattr(machine, "program", lambda name: None if name == "munged" else name)
    with pytest.raises(HpcflowError, match=r"apt-get install --no-install-recommends munge$"):
        machine.check()


@pytest.mark.parametrize(("cluster", "warned"), [("narval", True), ("owens", False)])
def test_pmix_is_asked_for_only_where_the_site_uses_it(monkeypatch, caplog, cluster, warned):
    need_slurm()
    monkeypatch.setattr(machine, "_PMIX", Path("absent"))
    with sandbox(cluster, nodes_per_type=1, trains=False):
        assert ("libpmix-dev" in caplog.text) == warned


def test_it_refuses_to_listen_on_a_network(monkeypatch):
    monkeypatch.setattr("socket.gethostbyname", lambda _: "192.0.2.1")
    with pytest.raises(HpcflowError, match="would listen on the network"):
        machine.loopback_address()


def test_mpi_starts_whatever_lies_in_its_memory(owens, worker_environment):
    """Through UCX, MPICH sends some of the heap with its address. What does not compress hangs Slurm's PMI2."""
    code = "import os; kept = [os.urandom(600) for _ in range(10**5)][::50]; from mpi4py import MPI; print('joined')"
    said = owens("timeout", "30", "srun", "--nodes=2", "--mpi=pmi2", worker_environment / "bin/python", "-c", code)
    assert said.stdout.split() == ["joined"] * 2
