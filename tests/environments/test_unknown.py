"""What hpcflow cannot see into is recorded as unknown, and is not judged by a guess."""

import json
from pathlib import Path

import pytest
from support import shown_in

import hpcflow

UNSEEN = [["--venv", "~/not here"], ["--conda", "mine"], ["--image", "lab/tf:1"]]


def rendered(cli, *words):
    Path("train.py").touch()
    result = cli("render", "train.py", "--cluster", "pitzer-rhel9", "--out", "run", *words)
    assert result.returncode == 0, result.stderr
    return json.loads(Path("run/plan.json").read_text()), result.stderr


@pytest.mark.parametrize("words", UNSEEN)
def test_its_tensorflow_is_unknown_in_the_plan_the_script_and_the_report(cli, words):
    plan, said = rendered(cli, *words)
    assert (plan["recipe"]["tensorflow"], plan["recipe"]["python"], plan["recipe"]["horovod"]) == (
        "unknown",
        "unknown",
        None,
    )
    assert "tensorflow" not in plan["options"]
    assert "is unknown, so its versions were not checked" in said
    assert "2.15" not in Path("run/job.txt").read_text() + shown_in(hpcflow.report("run"))


@pytest.mark.parametrize("words", UNSEEN)
def test_the_users_word_is_taken_for_it(cli, words):
    plan, said = rendered(cli, *words, "--tensorflow", "2.15.1")
    assert plan["recipe"]["tensorflow"] == "2.15.1"
    assert "unknown" not in said


def test_one_that_can_be_seen_into_is_recorded_as_it_is(cli, worker_environment):
    plan, _ = rendered(cli, "--venv", worker_environment)
    assert (plan["recipe"]["tensorflow"], plan["assumed_tensorflow"]) == ("2.15.1", None)


def test_a_guess_neither_refuses_a_job_nor_contradicts_its_requirements(cli):
    Path("requirements.txt").write_text("tensorflow==2.18.*")
    words = ["--cluster", "owens", "--venv", "~/not here", "--cuda", "8.0", "--requirements", "requirements.txt"]
    assert cli("render", "mnist", *words, "--tensorflow", "1.9").returncode == 1
    result = cli("render", "mnist", *words)
    assert (result.returncode, "the requirements ask for" in result.stderr) == (0, False)


def test_with_other_resources_it_gets_the_same_modules(cli):
    Path("train.py").write_text("tf.distribute.MultiWorkerMirroredStrategy()")
    cli("render", "train.py", "--cluster", "pitzer-rhel9", "--conda", "mine", "--out", "run")
    before = json.loads(Path("run/plan.json").read_text())
    assert "nothing was submitted" in cli("resume", "--nodes", "2").stderr
    after = json.loads(Path("run/plan.json").read_text())
    assert (after["nodes"], after["engine"], after["recipe"]["tensorflow"]) == (2, "tf", "unknown")
    assert (after["modules"], after["assumed_tensorflow"]) == (before["modules"], "2.15.1")
