"""A script that was written for Keras 2 gets it, by either name, where TensorFlow brings Keras 3."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import SUPPORT, assert_one_model

import hpcflow
from hpcflow.worker.engines import keras_2
from hpcflow.worker.format.problem import Problem

SWITCH = "TF_USE_LEGACY_KERAS"


@pytest.fixture
def given(monkeypatch):
    def variables(installed, switch=None):
        monkeypatch.setattr(keras_2.packages, "installed", lambda: installed)
        monkeypatch.setattr(keras_2.placement, "rank", lambda: 0)
        own = {"HPCFLOW_KERAS_2": "1", "HPCFLOW_WORKERS": "2", "PYTHONPATH": "runtime:of_a_module"}
        monkeypatch.setattr(os, "environ", own | ({SWITCH: switch} if switch else {}))
        return keras_2.variables_for_script()

    return variables


def test_keras_and_its_modules_are_tf_keras_own(given):
    for name in "keras/__init__.py", "tf_keras/__init__.py", "tf_keras/src/__init__.py", "tf_keras/src/layers.py":
        Path("of_a_module", name).parent.mkdir(parents=True, exist_ok=True)
        Path("of_a_module", name).write_text("class Dense: pass")
    variables = given({"keras": "3.16.0", "tf-keras": "2.22.0"})
    code = """
import importlib.util, keras.src.layers, tf_keras.src.layers
from keras.src.layers import Dense
assert keras is tf_keras and Dense is tf_keras.src.layers.Dense and not importlib.util.find_spec("keras.ops")
"""
    subprocess.run([sys.executable, "-B", "-c", code], env=variables, check=True)
    assert variables[SWITCH] == "1" and variables["PYTHONPATH"].startswith("runtime:")


def test_the_users_own_switch_wins(given):
    assert given({"keras": "3.16.0", "tf-keras": "2.22.0"}, "0") == {}


def test_a_sandbox_with_an_older_tensorflow_keeps_its_own_keras_2(given):
    assert given({"keras": "2.15.0"}, "1") == {SWITCH: "0"}


def test_an_environment_without_tf_keras_is_told_so(given, capsys):
    assert given({"keras": "3.16.0"}) == {} and "install the tf-keras" in capsys.readouterr().err
    with pytest.raises(Problem, match="has only Keras 3"):
        given({"keras": "3.16.0"}, "1")


@pytest.mark.full
@pytest.mark.usefixtures("laptop")
@pytest.mark.parametrize("script", ["keras_2_horovod.py", "keras_2_strategy.py"])
def test_two_workers_train_one_model_on_the_newest_tensorflow(script):
    run = hpcflow.run(SUPPORT / script, tensorflow="2.22", workers_per_node=2)
    assert run.state == "completed", run.logs(stderr=True)
    endings = {path.read_text().splitlines()[-1] for path in run.path.glob("attempt_1/worker_*/stdout")}
    assert len(endings) == 1 and endings.pop().startswith("tf_keras ")


@pytest.mark.full
@pytest.mark.usefixtures("laptop")
def test_a_built_in_workload_trains_under_horovod_on_the_newest_tensorflow():
    run = hpcflow.run("mnist", ["--epochs", "1"], tensorflow="2.22", engine="horovod", workers_per_node=2)
    assert run.state == "completed", run.logs(stderr=True)
    assert_one_model(run.path, 2)
