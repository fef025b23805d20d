"""What --distribute plans, and what it refuses before the queue."""

from pathlib import Path

import pytest
from support import OLD_PITZER, shellcheck

import hpcflow
from hpcflow.findings import InputError
from hpcflow.runs.folder import RunFolder

PLAIN = "import tensorflow as tf\nmodel = tf.keras.Sequential()\nmodel.fit(data)\n"


def planned(text=PLAIN, name="train.py", cluster="pitzer-rhel9", **options):
    Path(name).write_text(text)
    return RunFolder(hpcflow.render(name, **{"cluster": cluster, "distribute": True, "nodes": 2} | options).path)


def test_every_gpu_gets_a_worker_and_nothing_is_compiled():
    folder = planned()
    plan = folder.plan
    assert (plan.workers, plan.engine, plan.recipe.horovod, plan.recipe.tensorflow) == (4, "tf", None, "2.15.1")
    assert "HPCFLOW_DISTRIBUTE=1" in folder.job_script.read_text()
    assert not [found for found in plan.findings if found.part == "script"]
    shellcheck(folder.job_script)


def test_without_the_flag_several_workers_are_pointed_to_it():
    (found,) = [found for found in planned(distribute=False).plan.findings if found.part == "script"]
    assert "add --distribute" in found.fix


@pytest.mark.parametrize("distribute", [True, False])
def test_a_script_for_keras_3_gets_a_tensorflow_that_has_it(distribute):
    plan = planned("import keras\nmodel.fit(keras.ops.ones(3))\n", distribute=distribute).plan
    assert plan.recipe.tensorflow.startswith("2.22") and plan.recipe.tf_keras is None


def test_horovod_can_be_asked_for():
    assert planned(engine="horovod").plan.recipe.horovod


@pytest.mark.parametrize(
    ("text", "options", "reason"),
    [
        (f"import horovod.keras as hvd\n{PLAIN}", {}, "uses Horovod already"),
        (f"{PLAIN}tf.distribute.MultiWorkerMirroredStrategy()", {}, "uses a multi-worker strategy already"),
        (f"{PLAIN}strategy = tf.distribute.MirroredStrategy()", {}, "uses a tf.distribute strategy already"),
        ("import tensorflow as tf\n# model.fit(data)\nwith tf.GradientTape(): pass", {}, "never calls fit"),
        ("import torch, sklearn\nscaler.fit(data)", {}, "does not import Keras"),
        (f"import os\nos.environ['KERAS_BACKEND'] = 'jax'\n{PLAIN}", {}, "sets KERAS_BACKEND"),
        (f"\ufeffimport os\ros.environ['KERAS_BACKEND'] = 'torch'\r{PLAIN}", {}, "sets KERAS_BACKEND"),
        (f"{PLAIN}tf.compat.v1.disable_eager_execution()", {}, "turns eager execution off"),
        (f"{PLAIN}model.add(tf.keras.layers.LSTM(4, stateful=True))", {}, "stateful recurrent layer"),
        ("python other.py", {"name": "run.sh"}, "is not Python"),
        (PLAIN, {"engine": "none"}, "needs an engine"),
        (PLAIN, {"cluster": OLD_PITZER, "tensorflow": "1.9"}, "needs TensorFlow 2.15 or newer"),
    ],
)
def test_it_is_refused_with_the_reason_and_nothing_is_written(text, options, reason):
    with pytest.raises(InputError, match=reason) as refusal:
        planned(text, **options)
    assert refusal.value.finding.fix and not list(Path().glob("hpcflow-runs/*"))


@pytest.mark.parametrize(
    "text",
    [
        "import tensorflow as tf\nimport lab_library\nlab_library.train()",
        f"{PLAIN}if many:\n    strategy = tf.distribute.MirroredStrategy()",
        f"import os\nos.environ['KERAS_BACKEND'] = 'tensorflow'\n{PLAIN}",
        "import keras\nfor batch in data:\n    model.train_on_batch(*batch)",
    ],
)
def test_what_reading_cannot_settle_is_left_to_the_job(text):
    assert planned(text).plan.task.is_shared_out


def test_force_overrules_a_misreading():
    assert planned("import keras\ngetattr(model, 'fit')(data)", force=True).plan.workers == 4


def test_a_default_in_a_config_file_does_not_stop_a_built_in_workload():
    Path("hpcflow.toml").write_text("distribute = true")
    plan = RunFolder(hpcflow.render("mnist").path).plan
    assert "HPCFLOW_DISTRIBUTE" not in plan.variables and "distributed already" in str(plan.findings)
