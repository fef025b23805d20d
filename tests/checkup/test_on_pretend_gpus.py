"""The doctor with real builds and the real GPU wheels, on a pretend driver."""

import contextlib
import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest
from support import harsh_sandbox
from support.doctor import CAMPUS, assert_trains_on_two_nodes, examine, states

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Campus with uv's Python and the tf engine, which builds in a minute."""
    path = tmp_path_factory.mktemp("site") / "campus.toml"
    lines = ['defaults.engine = "tf"', "mpi.modules = []", 'stacks."2.15.1".python_module = false']
    path.write_text("\n".join([f'extends = "{CAMPUS}"', *lines]))
    return path


@pytest.fixture(scope="module")
def campus(site, tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.getbasetemp()), harsh_sandbox(site) as shell:
        yield shell.changed(HPCFLOW_START_SECONDS=10)


def test_a_pretend_gpu_is_never_reported_as_one(campus, site):
    report = examine(campus, base=site)
    assert states(report) == dict.fromkeys(report["rungs"], "works") | {"gpu": "cannot tell"}
    assert "the GPUs are simulated" in report["rungs"]["gpu"]["message"]
    assert "NCCL" not in report["rungs"]["allreduce"]["message"]
    probed = campus("hpcflow", "check-cuda", "--probe", status=3)
    assert "pretend GPU:0" in probed.stdout and "Cannot tell." in probed.stdout


def test_a_request_that_slurm_takes_and_that_brings_no_gpu_is_replaced(campus, site):
    report = examine(campus, 'gpu_request = { comment = "gpu" }', base=site)
    assert report["changes"] == {"gpu_request": {"gpus-per-node": "{per_node}"}} and len(report["jobs"]) == 2
    assert "at first: the job could not see any GPU on gpu-01" in report["rungs"]["gpu"]["message"]
    assert_trains_on_two_nodes(campus, report["site_file"])
    assert {row["device"] for row in campus.summary("run")} == {"pretend GPU:0"}


def test_an_interface_that_joins_no_nodes_is_dropped_on_the_tf_engine(campus, site):
    report = examine(campus, 'variables.NCCL_SOCKET_IFNAME = "lo"', base=site)
    assert report["changes"] == {"variables": {"NCCL_SOCKET_IFNAME": False}}
    assert_trains_on_two_nodes(campus, report["site_file"])


def test_storage_that_only_the_login_node_has_is_given_up(campus, site, tmp_path):
    (tmp_path / "scratch").mkdir()
    shell = campus.changed(HPCFLOW_CACHE_DIR=None, SCRATCH=tmp_path / "scratch")
    try:
        with tempfile.TemporaryDirectory(dir="/tmp") as own:
            report = examine(shell, f'storage.project = "{own}"', base=site)
        assert report["changes"] == {"storage": {"project": "$SCRATCH"}}
        assert f"at first: the node gpu-01 does not see {own}" in report["rungs"]["storage"]["message"]
        assert_trains_on_two_nodes(shell, report["site_file"])
    finally:
        shutil.rmtree(tmp_path / "scratch")


def test_a_node_without_a_driver_is_for_the_help_desk(campus, site):
    cards = Path(campus.variables["SLURM_CONF"]).with_name("cards")
    (cards / "gpu-02").rename(cards / "away")
    try:
        report = examine(campus, base=site, status=1)
    finally:
        (cards / "away").rename(cards / "gpu-02")
    assert states(report)["gpu"] == "fails" and len(report["jobs"]) == 1
    assert "driver does not work on gpu-02" in report["note"]
    assert "srun --nodelist=gpu-02 --gres=gpu:1 nvidia-smi" in report["note"]


def test_a_login_node_that_cannot_download_is_for_the_help_desk(campus, site, tmp_path):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        index = f"http://me:hunter2@127.0.0.1:{refusing.getsockname()[1]}/simple"
        others = dict.fromkeys(name for name in os.environ if name.startswith("UV_"))
        shell = campus.changed(**others).changed(
            UV_DEFAULT_INDEX=index, UV_NO_CONFIG=1, HPCFLOW_CACHE_DIR=tmp_path / "cache"
        )
        report = examine(shell, base=site, status=1)
    assert states(report)["build"] == "fails" and report["jobs"] == []
    assert "a download did not work" in report["note"] and "setup.sh" in report["note"]
    assert "hunter2" not in str(report)
