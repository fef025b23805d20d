"""The login works, but Slurm or the disk behind it does not."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from support import eventually

full = pytest.mark.full
THERE = ["train.py", "--cluster", "owens", "--gpus-per-node", "0", "--ssh", "login"]
WAITING = ["run", *THERE, "--sbatch", "begin=now+1hour", "--out", "run"]
TIMED_OUT = "echo 'error: Socket timed out on send/recv operation' >&2"


@pytest.fixture
def profile(login, monkeypatch):
    """The file in which a test replaces Slurm's commands there, by functions."""
    login.cut()
    login.be_the_laptop(monkeypatch)
    Path("train.py").write_text("print('loss=0.5')")
    yield login.home / ".bash_profile"
    (login.home / ".bash_profile").unlink(missing_ok=True)
    login.cut()


def record():
    return json.loads(Path("run/remote.json").read_text())


def queued(owens):
    return owens("squeue", "--noheader", "--states=PENDING,RUNNING", "--format=%i").stdout.split()


def assert_cannot_tell(cli, words):
    status = cli("status", "run", "--json")
    assert (status.returncode, status.json()["state"], words in status.json()["reason"]) == (3, "pending", True), status
    assert "fix: " in status.stderr
    assert (cli("resume", "run").returncode, record().get("ended", {})) == (3, {})


def test_a_squeue_that_fails_or_is_missing_ends_no_job(cli, profile, owens):
    cli(*WAITING)
    for text, words in {
        f"squeue() {{ {TIMED_OUT}; return 1; }}": "Socket timed out",
        f"squeue() {{ {TIMED_OUT}; }}": "Socket timed out",
        "squeue() { echo 'Slurm is being upgraded'; }": "being upgraded",
        "PATH=/nowhere": "has no squeue on its PATH",
    }.items():
        profile.write_text(text)
        assert_cannot_tell(cli, words)
    assert cli("cancel", "run").returncode == 3
    profile.unlink()
    assert [cli("status", "run", "--json").json()["job_id"]] == queued(owens)


@full
def test_without_slurm_there_the_advice_is_not_about_an_account(cli, profile):
    profile.write_text("PATH=/nowhere")
    for words in (WAITING, ["run", *THERE, "--dry-run"], ["doctor", *THERE[1:3], *THERE[5:]], ["shell", *THERE[1:]]):
        said = cli(*words).stderr.rpartition("error: ")[2]
        assert ("on its PATH" in said, "--account" in said) == (True, False), said


@full
def test_a_disk_that_is_away_for_a_while_loses_no_result(cli, profile, login, owens):
    cli("run", *THERE, "--out", "run")
    eventually(lambda: not queued(owens))
    there = login.home / record()["folder"]
    there.rename(login.home / "away")
    assert_cannot_tell(cli, "the run is not at login:hpcflow-runs/")
    assert not there.exists()
    there.mkdir()  # as a mount point is
    assert_cannot_tell(cli, "the run is not at")
    (login.home / "away").replace(there)
    assert cli("status", "run", "--json").json()["state"] == "completed"


@full
def test_a_run_whose_folder_was_purged_can_be_given_up(cli, profile, login, owens):
    cli("run", *THERE, "--out", "run")
    eventually(lambda: not queued(owens))
    shutil.rmtree(login.home / record()["folder"])
    assert_cannot_tell(cli, "the run is not at")
    profile.write_text("echo Down for maintenance; exit")
    assert (cli("cancel", "--gone", "run").returncode, record().get("ended", {})) == (3, {})
    profile.unlink()
    assert cli("cancel", "--gone", "run").returncode == 0
    status = cli("status", "run", "--json")
    assert (status.json()["state"], "files are missing" in status.stderr) == ("cancelled", True)


@full
def test_a_resume_makes_no_half_folder_where_the_run_is_missing(cli, profile, login, owens):
    cli(*WAITING), cli("cancel", "run"), cli("status", "run")
    shutil.rmtree(there := login.home / record()["folder"])
    assert ("the run is not at" in cli("resume", "run").stderr, there.exists(), queued(owens)) == (True, False, [])


@full
def test_a_folder_that_was_purged_before_its_first_job_is_sent_again(cli, profile, login, owens):
    login.cut(2)
    cli(*WAITING)
    shutil.rmtree(login.home / record()["folder"])
    assert (cli(*WAITING).returncode, len(queued(owens))) == (0, 1)


def with_sbatch(then):
    return f'sbatch() {{ if [[ $1 == --test-only ]]; then command sbatch "$@"; else {then}; fi; }}'


@full
@pytest.mark.parametrize("ending", [f"{TIMED_OUT}; return 1", "true"], ids=["timed out", "silent"])
def test_a_job_that_sbatch_did_not_report_is_found(cli, profile, owens, ending):
    profile.write_text(with_sbatch(f'command sbatch "$@" > /dev/null; {ending}'))
    assert cli(*WAITING).returncode == 0
    (first,) = queued(owens)
    assert cli("status", "run", "--json").json()["job_id"] == first
    assert (cli("cancel", "run").returncode, cli("resume", "run").returncode) == (0, 0)
    assert [cli("status", "run", "--json").json()["job_id"]] == queued(owens) != [first]


@full
def test_a_job_that_ran_while_slurm_could_not_be_asked_is_not_started_again(cli, profile, owens, login):
    away = f"squeue() {{ {TIMED_OUT}; return 1; }}\n"
    profile.write_text(away + with_sbatch(f'command sbatch "$@" > /dev/null; {TIMED_OUT}; return 1'))
    assert "may still have received the job" in cli("run", *THERE, "--out", "run").stderr
    eventually(lambda: not owens("squeue", "--noheader").stdout)
    profile.unlink()
    assert "had been submitted as job" in cli("run", *THERE, "--out", "run").stderr
    assert (cli("status", "run", "--json").json()["state"], queued(owens)) == ("completed", [])


@full
def test_an_sbatch_that_timed_out_with_no_job_is_repeated_after_five_minutes(cli, profile, login, owens):
    profile.write_text(with_sbatch(f"{TIMED_OUT}; return 1"))
    assert "Socket timed out" in cli(*WAITING).stderr
    profile.unlink()
    assert ("in five minutes" in cli(*WAITING).stderr, queued(owens)) == (True, [])
    (claim,) = (login.home / record()["folder"]).glob(".claims/*")
    os.utime(claim, (time.time() - 400,) * 2)
    assert (cli(*WAITING).returncode, len(queued(owens))) == (0, 1)


def as_the_release_misread_it(job_id):
    kept = {key: record()[key] for key in ("host", "folder", "unreported", "uploaded", "reply_awaited")}
    Path("run/remote.json").write_text(json.dumps(kept | {"fetched": None, "ended": {job_id: ""}}))


def test_a_false_end_that_the_release_recorded_is_put_right(cli, profile, login, owens):
    cli(*WAITING)
    (job_id,) = queued(owens)
    as_the_release_misread_it(job_id)
    login.cut(1, "notice")
    resumed = cli("resume", "run").stderr
    assert "not confirmed that the job has ended" in resumed and "waiting or running" in resumed
    assert (cli("status", "run", "--json").json()["state"], record()["ended"]) == ("pending", {})
    assert ("Cancelled" in cli("cancel", "run").stderr, queued(owens)) == (True, [])


@full
def test_a_run_that_completed_after_such_an_end_gives_its_results(cli, profile, login, owens):
    cli("run", *THERE, "--out", "run")
    as_the_release_misread_it(json.loads(Path("run/submission.json").read_text())["job_id"])
    eventually(lambda: not owens("squeue", "--noheader").stdout)
    assert cli("summary", "run", "--format", "json").json()[0]["loss"] == 0.5
    login.cut()
    assert (cli("status", "run", "--json").json()["state"], login.sessions()) == ("completed", 0)


@full
@pytest.mark.parametrize("call", [1, 9])
def test_the_doctor_blames_no_site_for_a_notice(cli, profile, login, owens, call):
    login.cut(call, "notice")
    result = cli("doctor", *THERE[1:3], *THERE[5:])
    assert result.returncode and "Down for maintenance" in result.stdout + result.stderr
    assert (list(Path().glob("*.toml")), queued(owens)) == ([], [])
