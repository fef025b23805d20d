"""Qarnot's real SDK against a stand-in: refusals, registries, snapshots and pools."""

import json
from pathlib import Path

import pytest
from support import TOKEN
from support.qarnot_account import LOGIN, MAP, ON_QARNOT, PASSWORD, RUN, empty_account, tasks

import hpcflow

pytestmark = pytest.mark.filterwarnings("ignore:flush is deprecated")  # The SDK calls it itself.
IMAGE = "registry.example:5000/lab/trainer:v2"


@pytest.fixture
def service(qarnot_service, monkeypatch):
    yield from empty_account(qarnot_service, monkeypatch)


@pytest.mark.parametrize(
    ("status", "words", "fix"),
    [
        (401, "Token has expired", "create a new token"),
        (402, "Not enough credits: 0.02 left", "add credit"),
        (402, "This hardware constraint needs another plan", "see its console"),
        (403, "Maximum number of tasks reached", "delete finished tasks"),
        (403, "Payment information is required for this profile", "cloud.gpu_profile"),
        (403, "Your organisation forbids this", "see its console"),
    ],
)
def test_a_refusal_keeps_qarnots_words_and_blames_the_token_only_for_a_401(cli, service, status, words, fix):
    service.faults.append(("POST /tasks/paginate", (status, words)))
    result = cli(*RUN)
    assert (result.returncode, words in result.stderr, fix in result.stderr) == (1, True, True), result.stderr
    assert ("token" in result.stderr) == (status == 401)


def test_a_file_with_the_token_is_read_as_windows_saves_it_or_refused_without_showing_it(cli, service, monkeypatch):
    monkeypatch.delenv("QARNOT_CLIENT_TOKEN")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path(".config").mkdir()
    Path(".config/qarnot.conf").write_text(f"token={TOKEN}\n")
    result = cli(*RUN)
    assert (result.returncode, "cannot be read" in result.stderr, TOKEN in result.stderr) == (2, True, False)
    url = service.variables["QARNOT_STORAGE_URL"]
    Path(".config/qarnot.conf").write_bytes(f"[client]\r\nToken = {TOKEN} \r\n\r\n[storage]\r\nurl={url}\r\n".encode())
    assert cli(*RUN[:-1], "other").returncode == 0


def test_a_task_that_never_got_to_our_script_shows_all_of_its_stderr(cli, service):
    cli(*RUN)
    (task,) = tasks(service)
    service.stderr[task["uuid"]] = "pulling a layer\n" * 100 + f"for {TOKEN}: bash: not found"
    task |= {"state": "Failure", "errors": [{"code": "1", "message": "The instance has failed", "debug": ""}]}
    cli("why", "run")
    ending = "for TOKEN: bash: not found\nerror: Qarnot says: The instance has failed\n"
    assert Path("run/cloud.out").read_text() == "pulling a layer\n" * 100 + ending


@pytest.mark.parametrize("fault", [("POST /tasks", "lose"), ("POST /tasks/ID/snapshot/periodic", 503)], ids=str)
def test_snapshots_are_asked_for_whichever_request_fails_at_first(cli, service, fault):
    service.faults.append(fault)
    assert cli(*RUN).returncode == 0
    assert [task["snapshotInterval"] for task in tasks(service)] == [30]


def test_snapshots_that_are_refused_cost_no_job_and_are_asked_for_again(cli, service):
    service.faults.append(("POST /tasks/ID/snapshot/periodic", (403, "invalid operation on non running task")))
    result = cli(*RUN)
    assert (result.returncode, "not yet saved while it runs" in result.stderr) == (0, True)
    cli("status", "run")
    assert [task["snapshotInterval"] for task in tasks(service)] == [30]


@pytest.mark.parametrize(
    ("image", "constants"),
    [
        ("ubuntu", ["ubuntu", "latest", None]),
        ("docker.io/horovod/horovod:0.28.1", ["horovod/horovod", "0.28.1", None]),
        ("nvcr.io/nvidia/tensorflow:24.01-tf2-py3", ["nvidia/tensorflow", "24.01-tf2-py3", "https://nvcr.io"]),
        ("registry.example:5000/trainer", ["trainer", "latest", "https://registry.example:5000"]),
        ("my.model:1.0", ["my.model", "1.0", None]),
    ],
)
def test_an_images_registry_is_named_apart(cli, image, constants):
    shown = cli("render", "mnist", *ON_QARNOT, "--image", image).stderr
    got = json.JSONDecoder().raw_decode(shown[shown.index("{\n") :])[0]["task"]["constants"]
    assert [got.get(f"DOCKER_{name}") for name in ("REPO", "TAG", "SRV")] == constants


@pytest.mark.full
def test_a_private_image_is_pulled_with_a_password_that_is_shown_and_kept_nowhere(cli, service, monkeypatch):
    service.holds, words = None, ["run", "train.py", *ON_QARNOT, "--image", IMAGE, "--wait", "--out"]
    assert cli(*words, "anonymous").returncode == 1
    assert "pull access denied for lab/trainer" in Path("anonymous/cloud.out").read_text()
    monkeypatch.setenv("DOCKER_REGISTRY_LOGIN", LOGIN)
    assert "DOCKER_REGISTRY_PASSWORD is not" in cli(*words, "half").stderr
    monkeypatch.setenv("DOCKER_REGISTRY_PASSWORD", PASSWORD)
    shown, result = cli("render", "train.py", *ON_QARNOT, "--image", IMAGE), cli(*words, "run")
    assert result.returncode == 0, result.stderr
    assert "DOCKER_REGISTRY_LOGIN" in Path("run/attempt_1/worker_0/stdout").read_text()
    assert PASSWORD not in shown.stderr + result.stderr + json.dumps(list(map(service.shown, tasks(service))))
    service.holds = "Submitted"
    cli(*RUN[:-1], "public")
    assert PASSWORD not in json.dumps(tasks(service)[-1])


def test_a_pool_that_cannot_be_closed_is_named_and_shrinks_to_nothing(cli, service):
    service.faults += [("POST /tasks", (402, "no credit")), *[("POST /pools/ID/close", "drop")] * 2]
    result = cli(*MAP)
    (pool,) = service.things["pools"].values()
    assert "too little credit" in result.stderr and f"{pool['shortname']} may still be open" in result.stderr
    assert (pool["state"], service.billed_machines(pool)) == ("Submitted", 0)
    assert pool["scaling"]["policies"][0]["maxTotalSlots"] == 2


def test_a_pools_own_errors_are_shown(cli, service):
    service.holds = None
    assert cli(*MAP, "--image", IMAGE).returncode == 1
    assert "pull access denied for lab/trainer" in Path("run/cloud.out").read_text()


def test_a_task_that_this_account_does_not_know_is_not_taken_for_ended(cli, service):
    cli(*RUN)
    kept, service.things["tasks"] = service.things["tasks"], {}
    status = cli("status", "run")
    assert (status.returncode, "No such task" in status.stdout + status.stderr) == (3, True)
    assert (cli("resume", "run").returncode, cli("cancel", "run").returncode, tasks(service)) == (3, 3, [])
    service.things["tasks"] = kept
    assert (cli("cancel", "run").returncode, [task["state"] for task in tasks(service)]) == (0, ["Cancelled"])


def test_a_task_that_was_deleted_is_given_up_only_on_the_users_word(cli, service):
    cli(*RUN)
    service.things["tasks"].clear()
    run = hpcflow.open_run("run")
    with pytest.raises(hpcflow.HpcflowError, match="cancel --gone"):
        run.cancel()
    run.cancel(gone=True)
    assert run.state == "cancelled"
    assert (cli("resume", "run").returncode, len(tasks(service))) == (0, 1)


def test_a_task_that_ends_just_before_it_is_cancelled_is_no_error(cli, service, monkeypatch):
    cli(*RUN)
    answer = service.answer

    def ending(method, path, body):
        if path.endswith("/abort"):
            tasks(service)[0]["state"] = "Success"
        return answer(method, path, body)

    monkeypatch.setattr(service, "answer", ending)
    assert (cli("cancel", "run").returncode, "POST /tasks/ID/abort" in service.calls) == (0, True)


def test_a_request_that_hangs_is_given_up_and_starts_one_task(cli, service, monkeypatch):
    monkeypatch.setenv("QARNOT_CLUSTER_TIMEOUT", "2")
    service.faults.append(("POST /tasks", "hang"))
    assert (cli(*RUN).returncode, len(tasks(service))) == (0, 1)
