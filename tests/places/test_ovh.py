"""What hpcflow asks of OVHcloud, and makes of its answers. The jobs only pretend to run."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support import TOKEN, ovhai
from support.pretended_ovh import Pretended, at, from_the_start_of_a_job_on

import hpcflow
from hpcflow.places.schedulers import ovh as scheduler


@pytest.fixture
def ovh(cli, monkeypatch, tmp_path_factory):
    Path("train.py").write_text("print('loss=0.25')")
    Path("data").mkdir()
    Path("data/a").write_text("0")
    return Pretended(tmp_path_factory.mktemp("ovh"), cli, monkeypatch)


def run(*options, out="run", cluster="ovh"):
    return ["run", "train.py", "--cluster", cluster, "--out", out, *options, "--", "--data", "data"]


def saying(words):
    return False, (1, f"AI Training error: {words}")


def recorded_ends():
    return json.loads(Path("run/remote.json").read_text()).get("ended") or {}


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        ("not authenticated", "run: ovhai login"),
        ("request error: 402: quota exceeded, please contact us", "raise the limit"),
        ("request error: 403: forbidden, your quota page is " + "far " * 100 + "away", "AI Training Operator"),
        ("request error: 400: flavor h100-1-gpu not found", "ovhai capabilities flavor list"),
        ("request error: 400: the image credit-401 has expired", "control panel"),
    ],
)
def test_a_refusal_keeps_ovhclouds_words_and_gets_its_own_fix(ovh, monkeypatch, words, fix):
    monkeypatch.setenv("OVH_TOKEN", TOKEN)
    result = ovh(*run(), fault_at=at("job run", saying(f"{words} ({TOKEN})")))
    cause, _, advice = result.stderr.partition("error: ")[2].partition("fix: ")
    assert (result.returncode, words in cause, fix in advice) == (1, True, True), result.stderr
    assert TOKEN not in result.stderr
    assert ovh("status", "--json", fault_at=lambda *_: "timeout").json()["state"] == "not_submitted"


def test_a_rate_limit_is_waited_out_and_an_unknown_state_is_not_an_end(ovh):
    limits = [saying("request error: 429: too many requests")] * 2
    assert not ovh(*run(), fault_at=lambda _, words: words.startswith("job run") and limits and limits.pop()).returncode
    (ovh.state / "state").write_text("HIBERNATING")
    assert "HIBERNATING, which hpcflow does not know" in ovh("status").stdout
    assert (len(ovh.jobs()), recorded_ends()) == (1, {})


@pytest.mark.parametrize(("setting", "other"), [("region", "BHS"), ("project", "another")])
def test_a_job_that_is_looked_for_in_the_wrong_place_is_not_taken_for_ended(ovh, setting, other):
    ovh(*run())
    ovh.begin()
    ovh("status")
    (ovh.state / setting).write_text(other)
    for command in ("status", "resume", "cancel"):
        result = ovh(command)
        said = result.stdout + result.stderr
        assert result.returncode == 3, said
        assert re.search(r"(?s)404: job not found.*ovhai config set.*hpcflow cancel --gone run", said), said
    assert (len(ovh.running()), recorded_ends()) == (1, {})
    (ovh.state / setting).unlink()
    assert ovh("status", "--json").json()["stale"] is False
    assert (ovh("cancel").returncode, ovh.running()) == (0, [])


def test_a_job_that_the_first_release_took_for_ended_in_another_region_is_found_again(ovh):
    ovh(*run())
    record = json.loads(Path("run/remote.json").read_text())
    Path("run/remote.json").write_text(json.dumps(record | {"ended": dict.fromkeys(record["jobs"], "")}))
    assert ovh("status", "--json").json()["state"] == "running"
    assert (ovh("cancel").returncode, ovh.running()) == (0, [])


def test_a_job_that_was_deleted_is_resumed_once_the_user_says_that_it_is_gone(ovh):
    ovh(*run())
    ovh.begin()
    ovh("status")
    shutil.rmtree(ovh.state / "jobs")
    assert ovh("cancel", "--gone").returncode == 0
    assert ovh("status", "--json").json()["state"] == "cancelled"
    assert ovh("resume").returncode == 0
    assert ovh.jobs()[0]["spec"]["command"][-1] == "2"


def test_a_job_that_finished_and_was_then_deleted_still_gives_its_results(ovh):
    ovh(*run())
    ovh.finish(0)
    shutil.rmtree(ovh.state / "jobs")
    (row,) = ovh("summary", "--by", "run", "--format", "json").json()
    assert (row["state"], row["loss"], Path("run/model/weights").exists()) == ("completed", 0.25, True)
    assert recorded_ends() == {}


def test_results_are_not_given_up_because_another_login_cannot_see_them(ovh):
    ovh(*run())
    ovh.finish(0)
    ovh("status")
    (ovh.state / "project").write_text("another")
    assert "has no container" in ovh("summary").stderr
    (ovh.state / "project").unlink()
    assert ovh("summary", "--format", "json").json()[0]["loss"] == 0.25


@pytest.mark.parametrize("change", ["region", "login", "it has ended"])
def test_a_job_whose_reply_was_lost_is_not_started_again_though_it_is_not_listed(ovh, change):
    for _ in range(ovhai.PAGE):
        ovh.ovhai("job", "run", "--output", "json", "ubuntu", "true")
        ovh.finish(0, began=False)
    assert ovh(*run(), fault_at=from_the_start_of_a_job_on("lost", "timeout")).returncode == 3
    if change == "region":
        ovh.ovhai("config", "set", "BHS")
    elif change == "login":
        (ovh.state / "project").write_text("another")
    else:
        ovh.finish(0)
    result = ovh(*run())
    assert len(ovh.jobs()) == ovhai.PAGE + 1
    advice = {"region": "may have started in GRA", "login": "use the login that", "it has ended": "had been submitted"}
    assert advice[change] in result.stderr


def test_a_running_job_is_found_behind_a_page_of_old_ones(ovh):
    for _ in range(ovhai.PAGE):
        ovh.ovhai("job", "run", "--output", "json", "ubuntu", "true")
        ovh.finish(0, began=False)
    assert ovh(*run(), fault_at=at("job run", "lost")).returncode == 0
    assert (ovh("cancel").returncode, ovh.running()) == (0, [])


def test_a_job_that_ends_just_before_its_files_are_asked_for_is_no_error(ovh):
    ovh(*run())
    result = ovh("status", "--json", fault_at=lambda _, words: words.startswith("job push-data") and ovh.finish(0))
    assert (result.returncode, result.json()["state"]) == (0, "running")
    assert ovh("status", "--json").json()["state"] == "completed"


def test_a_job_that_is_followed_is_asked_for_its_files_once_a_minute(ovh):
    ovh(*run())
    handle, (job,) = hpcflow.open_run("run"), ovh.jobs()
    assert [handle.state for _ in range(3)] == ["running"] * 3
    scheduler._pushed_at[job["id"]] -= 60
    assert handle.state == "running"
    assert sum(call.startswith("job push-data") for call in ovh.calls) == 2


def test_a_job_can_be_stopped_though_its_storage_is_refused(ovh):
    ovh(*run())
    assert (ovh("cancel", fault_at=at("bucket", "refused")).returncode, ovh.running()) == (0, [])


def test_a_resumed_job_that_never_began_is_not_explained_by_the_log_of_the_one_before(ovh):
    ovh(*run())
    ovh.finish(1)
    ovh("resume")
    ovh.finish(1, began=False)
    (ovh.state / "info").write_text("Error image pull")
    assert "OVHcloud says: Error image pull" in ovh("status").stdout


def test_data_comes_from_the_cache_only_while_that_cannot_lack_any_of_it(ovh):
    Path("data/link").symlink_to(Path("train.py").absolute())
    for out, mode in (("first", "ro:cache"), ("same", "ro:cache"), ("grown", "ro"), ("again", "ro")):
        if out == "grown":
            Path("data/b").write_text("new")
        ovh(*run(out=out))
        job = ovh.jobs()[-1]
        assert job["spec"]["volumes"][-1].split(":", 2)[2] == mode
        links = json.loads(Path(out, "links.json").read_text())
        there = {name: (ovh.workspace(job) / stored).read_text() for name, stored in links.items()}
        assert there == {str(path): path.read_text() for path in Path("data").iterdir()}


def test_files_on_another_file_system_are_copied_for_their_upload(ovh, monkeypatch):
    def link(*_):
        raise OSError(18, "Invalid cross-device link")

    monkeypatch.setattr("os.link", link)
    assert ovh(*run()).returncode == 0
    assert list(ovh.workspace(ovh.jobs()[0]).glob("runs/*/code/train.py"))


def test_the_flavor_is_chosen_by_the_type_of_gpu_or_in_the_site_file(ovh):
    Path("mine.toml").write_text('extends = "ovh"\nnode_types.machine.flavor = "l4-1-gpu"')
    for out, cluster, options, resources in [
        ("usual", "ovh", [], (1, None, "ai1-1-gpu")),
        ("typed", "ovh", ["--gpus-per-node", "H100:2"], (2, None, "h100-1-gpu")),
        ("own", "mine.toml", [], (1, None, "l4-1-gpu")),
        ("cpu", "mine.toml", ["--gpus-per-node", "0", "--cpus-per-task", "6"], (None, 6, "ai1-1-cpu")),
    ]:
        result = ovh(*run(*options, out=out, cluster=cluster))
        assert tuple(ovh.jobs()[-1]["spec"]["resources"].values()) == resources, result.stderr
    assert "at most 2 GPUs" in ovh(*run("--gpus-per-node", "a100:4")).stderr


def test_more_than_seven_days_is_warned_of_and_seven_are_not_exceeded(ovh):
    assert "stops a job after 7 days" in ovh("render", "mnist", "--cluster", "ovh", "--time", "10-00:00:00").stderr
    said = ovh("render", "mnist", "--cluster", "ovh", "--time", "7-00:00:00").stderr
    assert ("7 days" in said, "--timeout 604800s" in said) == (False, True)


def test_tensorboard_shows_any_container_behind_the_login_in_the_image_for_cpus(ovh):
    (logs := ovh.container("my_tf_metrics") / "fit").mkdir(parents=True)
    words = ["tensorboard", "my_tf_metrics@GRA", "--cluster", "ovh"]
    assert "no TensorBoard event files yet" in ovh(*words).stderr
    (logs / "events.out.tfevents.1").touch()
    result, (job,) = ovh(*words), ovh.jobs()
    assert ("running already" in result.stderr, "warning" in result.stderr) == (True, False)
    assert result.stdout == f"TensorBoard: {job['status']['url']}\nEnd it with: ovhai job stop {job['id']}\n"
    assert job["spec"]["volumes"] == ["my_tf_metrics@GRA:/workspace/runs/my_tf_metrics:ro:cache"]
    asked = [job["spec"][key] for key in ("image", "unsecureHttp", "defaultHttpPort")]
    assert (asked, job["spec"]["resources"]["cpu"]) == (["tensorflow/tensorflow:2.17.0", False, 6006], 1)

    ovh.ovhai("job", "stop", job["id"])
    ovh(*words)
    ovh("tensorboard", "my_tf_metrics@GRA/fit", "--cluster", "ovh", "--no-auth")
    assert [job["spec"]["unsecureHttp"] for job in ovh.running()] == [False, True]


def test_tensorboard_starts_nothing_for_a_misspelt_container_or_another_site(ovh):
    result = ovh("tensorboard", "my_tf_metric@GRA", "--cluster", "ovh")
    assert (result.returncode, "ovhai bucket list GRA" in result.stderr) == (2, True)
    for options in ([], ["--cluster", "owens"]):
        assert "add --cluster ovh" in ovh("tensorboard", "my_tf_metrics@GRA", *options).stderr
    assert not ovh.jobs()


def test_tensorboard_shows_two_runs_of_one_name(ovh):
    for out in ("a/run", "b/run"):
        ovh(*run(out=out))
    ovh("tensorboard", "a/run", "b/run", "--cluster", "ovh")
    assert len({volume.split(":")[1] for volume in ovh.jobs()[-1]["spec"]["volumes"]}) == 2
