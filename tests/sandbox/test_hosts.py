"""Nodes that are separate hosts, and the pretend driver."""

import contextlib
import logging
import os
import socket
import subprocess
from pathlib import Path

import pytest
from support import Shell, harsh_sandbox, start_sandbox

from hpcflow.sandbox import driver, hosts
from hpcflow.sites.schema import NodeType


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.getbasetemp()), harsh_sandbox("ascend", False, trains=False) as shell:
        yield shell


def on_both(shell, script, *options):
    return sorted(shell("srun", "--nodes=2", "--partition=nextgen", *options, "sh", "-c", script).stdout.splitlines())


def test_each_has_its_own_name_and_address_and_no_way_out(cluster):
    assert on_both(cluster, "echo $(hostname) $(hostname -i)") == ["nextgen-01 198.18.0.2", "nextgen-02 198.18.0.3"]
    assert {line.split()[0] for line in on_both(cluster, "ip route")} == {"198.18.0.0/16"}
    assert socket.gethostname() != hosts.LOGIN
    assert "198.18." not in subprocess.check_output(["ip", "address"], text=True)


@pytest.mark.parametrize("folder", ["/dev/shm", "/tmp"])
def test_each_has_its_own_temporary_folders(cluster, folder):
    on_both(cluster, f"touch {folder}/of-$(hostname)")
    assert on_both(cluster, f"echo {folder}/of-next*") == [f"{folder}/of-nextgen-01", f"{folder}/of-nextgen-02"]
    assert not list(Path(folder).glob("of-nextgen*"))


def test_a_job_can_open_only_its_own_gpus(cluster):
    folder = Path(cluster.variables["SLURM_CONF"]).parent
    if "task/cgroup" not in (folder / "slurm.conf").read_text():
        pytest.skip("needs cgroups of version 1")
    denied = f"cat {folder}/gpu0 {folder}/gpu1 2>&1 | grep -c 'not permitted'; true"
    assert [on_both(cluster, denied, f"--gpus-per-node={count}") for count in (1, 2)] == [["1", "1"], ["0", "0"]]


def test_without_the_rights_it_says_so_and_goes_on(monkeypatch, caplog):
    monkeypatch.setattr(hosts, "obstacle", lambda: "that needs root")
    caplog.set_level(logging.INFO, "hpcflow")
    with contextlib.contextmanager(start_sandbox)("owens", trains=False, separate_hosts=True) as shell:
        assert shell("srun", "hostname").stdout.strip() == socket.gethostname()
    assert "cannot be separate hosts, because that needs root" in caplog.text
    assert "every node is this machine" in caplog.text


def test_the_pretend_driver_says_what_it_is_and_measures_nothing(tmp_path):
    assert driver.install(tmp_path, {"n1": NodeType(gpus=2, gpu_model="V100", driver="535.104.05")})
    query = [tmp_path / "driver/bin/nvidia-smi", "--query-gpu=name,driver_version,compute_cap,utilization.gpu"]
    login = Shell(dict(os.environ))
    assert login.changed(HPCFLOW_PRETEND_GPUS="n1")(*query).stdout == "Pretend V100, 535.104.05, 7.0, [N/A]\n" * 2
    assert login(*query, status=6).stdout == "No devices were found\n"
