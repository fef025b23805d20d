"""--distribute beside --resumable, `sweep` and `scale`, and on separate hosts."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import harsh_sandbox, record
from support.distributing import STACKS

import hpcflow

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("laptop")]
SCRIPT = """
import argparse, json, os, signal
import numpy as np, tensorflow as tf
from tensorflow import keras
parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float, default=0.1)
parser.add_argument("--input", default="arrays")
parser.add_argument("--stops", type=int, nargs="*", default=[])
options = parser.parse_args()
keras.utils.set_random_seed(0)
x = np.random.randn(90, 4).astype("float32")
y = (x[:, :1] * x[:, 1:2] > 0).astype("float32")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(1, "sigmoid")])
model.compile(keras.optimizers.SGD(options.rate, 0.9), "binary_crossentropy", metrics=[keras.metrics.AUC(name="auc")])

class Warn(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs):
        if int(model.optimizer.iterations.numpy()) in options.stops and os.environ["HPCFLOW_OUTPUT_DIR"].endswith("_0"):
            os.kill(os.getpid(), signal.SIGUSR2)

examples = tf.data.Dataset.from_tensor_slices((x, y)).map(lambda x, y: (2 * x, y)).shuffle(90)
data = {
    "arrays": {"x": x, "y": y, "batch_size": 4},
    "unknown": {"x": examples.filter(lambda x, y: x[0] > -9).batch(4)},
    "dataset": {"x": examples.batch(4)},
}[options.input]
callbacks = [Warn(), keras.callbacks.CSVLogger(f"{os.environ['HPCFLOW_RUN_DIR']}/log.csv")]
history = model.fit(**data, epochs=4, validation_data=(x, y), verbose=0, callbacks=callbacks).history
with open("/tmp/hpcflow-test-of-a-node.txt" if "SLURM_JOB_ID" in os.environ else os.devnull, "w+") as file:
    file.write("whole")
print(open(file.name).read())
print(json.dumps([*np.concatenate([w.ravel() for w in model.get_weights()]).tolist(), *sum(history.values(), [])]))
"""


@pytest.fixture(autouse=True)
def script(in_a_fresh_folder):
    Path("train.py").write_text(SCRIPT)


def ending(run):
    return json.loads(run.logs().splitlines()[-1])


@pytest.mark.parametrize(("stack", "data"), [("2.15", "arrays"), ("2.15", "unknown"), ("2.22", "dataset")])
def test_it_resumes_on_another_number_of_workers(stack, data):
    alone = hpcflow.run("train.py", ["--input", data], **STACKS[stack])
    words = ["--input", data, "--stops", 28, 50, 72]
    run = hpcflow.run("train.py", words, distribute=True, resumable=True, workers_per_node=2, **STACKS[stack])
    for workers in 3, 1, 2:
        assert run.status()["reason"].startswith("it saved"), run.logs(stderr=True)
        run.resume(workers_per_node=workers).wait()
    assert run.state == "completed", run.logs(stderr=True)
    np.testing.assert_allclose(ending(run), ending(alone), rtol=0, atol=1e-4)
    assert [line[0] for line in (run.path / "log.csv").read_text().splitlines()] == list("e0123")


def test_each_point_of_a_sweep_is_one_model():
    points = hpcflow.sweep("train.py", grid={"rate": [0.1, 0.01]}, distribute=True, workers_per_node=2, wait=True)
    table = points.summary("worker")
    assert list(table["state"]) == ["completed"] * 4
    assert list(table.groupby("rate")["val_loss"].nunique()) == [1, 1] and table["val_loss"].nunique() == 2


def test_a_scaling_study_compares_the_epochs_of_one_training():
    study = hpcflow.scale("train.py", workers_per_node=[1, 2], distribute=True, wait=True)
    assert list(study.scaling()["basis"]) == ["epoch_seconds"] * 2
    assert study.summary("run")["val_loss"].std() < 1e-4


def test_every_rank_can_open_a_file_again_by_the_name_that_it_has():
    Path("again.py").write_text(
        f"{SCRIPT}\nwith open('a.txt', 'w') as a:\n    a.write('b')\nprint(open(a.name).read())"
    )
    run = hpcflow.run("again.py", distribute=True, workers_per_node=2)
    assert [(run.path / f"attempt_1/worker_{rank}/stdout").read_text().split()[-1] for rank in (0, 1)] == ["b", "b"]


def test_two_hosts_train_one_model_and_each_has_the_file_on_its_own_disk():
    alone = hpcflow.run("train.py")
    with harsh_sandbox("ascend", False) as shell:
        shell("hpcflow", "run", "train.py", "--distribute", "--nodes=2", "--gpus-per-node=1", "--out=run", "--wait")
    said = [Path(f"run/attempt_1/worker_{rank}/stdout").read_text().splitlines()[-2:] for rank in range(2)]
    assert said[0] == said[1] and said[0][0] == "whole"
    assert record("run", 0, "training.json")["transport"] == "gRPC"  # A job with GPUs takes TensorFlow's collectives.
    assert len({record("run", rank, "status.json")["host"] for rank in range(2)}) == 2
    np.testing.assert_allclose(json.loads(said[0][1]), ending(alone), rtol=0, atol=1e-4)
