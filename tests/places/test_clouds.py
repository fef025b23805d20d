"""Qarnot's real SDK against a stand-in and a real S3 server, and a stand-in for ovhai."""

import json
import re
import shlex
import shutil
import signal
import urllib.request
from pathlib import Path

import pytest
from support import TOKEN, eventually, finish, sample_arrays, write_idx

CPU = ["--gpus-per-node", "0"]
WORK = "import time\ndef process(path):\n    time.sleep(float(open(path).read()))\n    return {'ok': 1}"


@pytest.fixture(autouse=True)
def no_token_in_any_file():
    Path("train.py").write_text("import sys; print('files=' + str(len(__import__('os').listdir(sys.argv[2]))))")
    Path("data").mkdir()
    Path("data/a").write_text("0")
    Path("work.py").write_text(WORK)
    yield
    assert not [path for path in Path().rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


def train(cluster, name="job"):
    return ["hpcflow", "run", "train.py", "--cluster", cluster, *CPU, "-J", name, "--wait", "--", "--data", "data"]


def named(service, kind, name):
    return [one for one in service.things[kind].values() if one["name"] == name]


@pytest.mark.full
@pytest.mark.timeout(2400)  # Each of the instances starts TensorFlow.
def test_finetune_and_then_a_hundred_images_on_qarnot(qarnot, qarnot_service, tuned):
    words = ["--data", tuned.parent / "clothes", "--image-size", "64", "--epochs", "2", "--out", "tuned", "--wait"]
    qarnot("hpcflow", "run", "finetune", "--cluster", "qarnot", *CPU, *words)
    assert qarnot.summary("tuned", "run")[0]["test_accuracy"] >= 0.95
    words = ["--model", "tuned", "--inputs", tuned.parent / "photos", "--workers", "10", "--out", "run"]
    assert "Items: 100 done" in qarnot("hpcflow", "map", "label", "--cluster", "qarnot", *words).stdout
    (pool,), (task,) = named(qarnot_service, "pools", "label"), named(qarnot_service, "tasks", "label")
    assert (pool["instanceCount"], pool["state"], task["instanceCount"]) == (10, "Closed", 100)
    assert sum(row["label"] == row["input"].split("/")[0] for row in qarnot.summary("run", "item")) >= 95
    assert len(list(Path().glob("run/labelled/*/*/*"))) == 100


@pytest.mark.full
def test_a_pool_runs_an_instance_for_each_input_is_closed_and_goes_on_with_what_failed(qarnot, qarnot_service):
    for name in "bcd":
        Path("data", name).write_text("0" if name != "c" else "oops")
    words = ["hpcflow", "map", "work.py", "--inputs", "data", "--workers", "2", "--cluster", "qarnot", "-J", "pool"]
    assert "Items: 3 done, 1 failed" in qarnot(*words).stdout
    Path("data/c").write_text("0.01")
    result = qarnot(*words)
    assert "Uploading 1 of the 4 files" in result.stderr
    assert "Items: 4 done" in result.stdout
    assert [task["instanceCount"] for task in named(qarnot_service, "tasks", "pool")] == [4, 1]
    assert [(one["instanceCount"], one["state"]) for one in named(qarnot_service, "pools", "pool")] == [
        (2, "Closed"),
        (1, "Closed"),
    ]


@pytest.mark.full
def test_a_pool_is_closed_on_ctrl_c_and_when_its_task_is_refused(qarnot, qarnot_service):
    Path("data/a").write_text("600")
    words = ["hpcflow", "map", "work.py", "--inputs", "data", "--cluster", "qarnot", "-J", "stopped"]
    qarnot_service.faults.append(("POST /tasks", 402))
    assert "too little credit" in qarnot(*words, status=1).stderr
    process = qarnot.start(*words)
    eventually(lambda: list(Path().glob("hpcflow-runs/*/attempt_1/worker_0/items.jsonl")))
    process.send_signal(signal.SIGINT)
    finish(process, status=130)
    assert [pool["state"] for pool in named(qarnot_service, "pools", "stopped")] == ["Closed"] * 2
    assert [task["state"] for task in named(qarnot_service, "tasks", "stopped")] == ["Cancelled"]


@pytest.mark.full
def test_rate_limits_and_a_lost_reply_give_one_task_and_others_files_are_left_alone(qarnot, qarnot_service):
    qarnot_service.faults += [("GET /settings", 503), ("POST /tasks", 429), ("POST /tasks", "lose")]
    qarnot(*train("qarnot", "once"))
    assert len(named(qarnot_service, "tasks", "once")) == 1
    area = named(qarnot_service, "tasks", "once")[0]["advancedResourceBuckets"][1]["filtering"]["prefixFiltering"][
        "prefix"
    ]
    qarnot_service.s3.put_object(Bucket="hpcflow", Key=f"{area}theirs", Body=b"x")
    Path("data/a").rename("data/b")
    assert "Uploading 0 of the 1 files" in qarnot(*train("qarnot")).stderr
    assert qarnot.summary(next(Path("hpcflow-runs").glob("job-*")))[0]["files"] == 1
    assert qarnot_service.s3.get_object(Bucket="hpcflow", Key=f"{area}theirs")["Body"].read() == b"x"


def test_qarnots_refusals_are_put_in_words_without_the_token(qarnot, qarnot_service):
    assert "may have expired" in qarnot.changed(QARNOT_CLIENT_TOKEN="old")(*train("qarnot"), status=1).stderr
    assert (
        "there is no token"
        in qarnot.changed(QARNOT_CLIENT_TOKEN=None, HOME=Path.cwd())(*train("qarnot"), status=2).stderr
    )
    qarnot_service.faults.append(("POST /tasks", 400))
    assert "Qarnot refused: refused for TOKEN" in qarnot(*train("qarnot"), status=1).stderr


def test_the_guard_of_these_tests_stops_a_lookup_before_it_is_made(qarnot):
    code = "import sys; sys.audit('socket.getaddrinfo', 'elsewhere.invalid', 443, 0, 0, 0)"
    assert "not loopback" in qarnot(shutil.which("python3"), "-c", code, status=99).stderr


def ovh_jobs(ovh):
    return json.loads(ovh("ovhai", "job", "list", "--output", "json").stdout)


@pytest.mark.full
def test_mnist_and_its_tensorboard_on_ovhcloud(ovh):
    write_idx(Path("digits"), sample_arrays())
    words = ["--cluster", "ovh", *CPU, "--data", "digits", "--model", "softmax", "--epochs", "2", "--out", "run"]
    shown = ovh("hpcflow", "render", "mnist", *words).stderr
    assert "completed, 1 worker" in ovh("hpcflow", "run", "run", "--wait").stdout
    calls = Path(ovh.variables["OVHAI_STATE"], "calls").read_text().splitlines()
    assert " ".join(shlex.split(re.search(r"(?m)^ovhai (.*)", shown)[1])) in calls
    (job,) = ovh_jobs(ovh)
    assert job["spec"]["resources"] == {"gpu": None, "cpu": 4}
    assert [volume.split(":", 2)[2] for volume in job["spec"]["volumes"]] == ["rw:cache", "ro"]

    printed = ovh("hpcflow", "tensorboard", "run", "--cluster", "ovh").stdout
    (board,) = (one for one in ovh_jobs(ovh) if one != job)
    assert board["status"]["url"] in printed
    assert [board["spec"][key] for key in ("defaultHttpPort", "unsecureHttp", "resources")] == [
        6006,
        False,
        {"gpu": None, "cpu": 1},
    ]
    assert board["spec"]["volumes"][0].endswith(":ro:cache")
    url = eventually(lambda: re.search(r"http://127.0.0.1:\d+/", ovh("ovhai", "job", "logs", board["id"]).stdout))[0]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    tags = eventually(lambda: json.load(direct.open(f"{url}data/plugin/scalars/tags")))
    assert "test_accuracy" in tags["run/attempt_1/worker_0"]
    ovh("hpcflow", "tensorboard", "run", "--cluster", "ovh", "--no-auth")
    assert sum(one["spec"]["unsecureHttp"] for one in ovh_jobs(ovh)) == 1


def test_ovhclouds_faults_never_start_a_second_job(ovh):
    state = Path(ovh.variables["OVHAI_STATE"])
    (state / "faults").write_text(f"job list: 401 Unauthorized {TOKEN}\njob run: 402 Payment Required")
    assert "run: ovhai login" in ovh(*train("ovh"), status=1).stderr
    assert "too little credit" in ovh(*train("ovh"), status=1).stderr
    (state / "faults").write_text("job run: 429 Too Many Requests\njob run: lose")
    ovh(*[word for word in train("ovh") if word != "--wait"])
    (state / "state").write_text("HIBERNATING")
    assert "HIBERNATING, which hpcflow does not know" in ovh("hpcflow", "status").stdout
    assert (len(ovh_jobs(ovh)), len(list(Path("hpcflow-runs").iterdir()))) == (1, 1)


@pytest.mark.parametrize("cluster", ["qarnot", "ovh"])
@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["run", "mnist", "--nodes", "2"], "cannot train across nodes"),
        (["run", "mnist", "--env", "PATH"], "would store the value"),
        (["run", "mnist", "--engine", "horovod"], "has no Horovod"),
        (["run", "mnist", "--venv", "env"], "runs only images"),
        (["sweep", "mnist", "--grid", "lr=1,2"], "no job arrays"),
    ],
)
def test_what_a_cloud_cannot_do_is_refused_with_the_reason(cli, cluster, words, reason):
    result = cli(*words, "--cluster", cluster)
    assert (result.returncode, reason in result.stderr) == (2, True), result.stderr
    assert not Path("hpcflow-runs").exists()
