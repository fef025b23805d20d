"""The doctor with Slurm's accounting, and from a laptop."""

import contextlib
import getpass
import json
from pathlib import Path

import pytest
from support import eventually, start_sandbox
from support.accounting import accounted
from support.doctor import CAMPUS, assert_trains_on_two_nodes, examine, states

import hpcflow

pytestmark = pytest.mark.full


@pytest.fixture
def strict():
    """Campus, where a job needs an account of its user's."""
    with accounted("AccountingStorageEnforce=associations"), contextlib.contextmanager(start_sandbox)(CAMPUS) as shell:
        yield shell


def grant(shell, *accounts):
    shell("sacctmgr", "-i", "add", "account", *accounts)
    shell("sacctmgr", "-i", "add", "user", getpass.getuser(), f"account={','.join(accounts)}")
    eventually(lambda: not shell("sbatch", "--test-only", "-A", accounts[-1], "--wrap=true", status=None).returncode)


def test_an_account_that_is_not_the_users_gives_way_to_their_own(strict):
    report = examine(strict, 'defaults.account = "pas0001"')
    assert states(report)["account"] == "mended" and report["changes"] == {"defaults": {"account": "root"}}
    assert_trains_on_two_nodes(strict, report["site_file"])


def test_it_never_chooses_among_accounts(strict):
    grant(strict, "physics", "biology")
    report = examine(strict, "", "--account", "chemistry", status=1)
    assert report["rungs"]["account"]["fix"].endswith("Yours: biology, physics, root")
    assert (report["changes"], report["note"], report["jobs"]) == ({}, None, [])


def test_over_ssh_it_reads_the_clusters_modules_and_writes_the_file_here(login, owens):
    login.cut()
    Path("given.toml").write_text('extends = "owens"\nmpi = { modules = ["mvapich2/0.9"], pmi = "none" }')
    logins = login.logins()
    words = ["--cluster", "given.toml", "--ssh", "login", "--account", "abc", "--json"]
    report = json.loads(login.laptop("hpcflow", "doctor", *words, status=3).stdout)
    assert report["changes"]["mpi"]["pmi"] == "pmi2" and report["changes"]["mpi"]["modules"] != ["mvapich2/0.9"]
    assert [rung["state"] for rung in report["rungs"]][-3:] == ["mended", "works", "works"]
    assert login.logins() - logins <= 1 and owens("squeue", "--noheader", "--states=PENDING,RUNNING").stdout == ""
    assert Path(report["site_file"]).parent == Path.cwd()


def test_the_python_twin_returns_the_report(owens, monkeypatch):
    for name, value in owens.variables.items():
        monkeypatch.setenv(name, value)
    Path("given.toml").write_text('extends = "owens"\nmodules.first = ["gone/1"]')
    report = hpcflow.doctor(cluster="given.toml", account="abc", out="sites/ours.toml")
    assert isinstance(report, hpcflow.DoctorReport) and report.works is None
    assert report.changes == {"modules": {"first": []}} and report.site_file == Path("sites/ours.toml").absolute()
    assert hpcflow.render("mnist", cluster=report.site_file).path.exists()
