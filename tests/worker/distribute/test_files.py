"""What a script for one GPU writes is written once, and every worker can read it back."""

import json
import zipfile
from pathlib import Path

import pytest
from support.distributing import STACKS

import hpcflow

pytestmark = pytest.mark.usefixtures("laptop")
WITHOUT_KERAS = """
import csv, gzip, json, logging, os, pickle, shutil, subprocess, tempfile, time, zipfile
from pathlib import Path
import numpy as np

rank = int(os.environ["RANK"])
time.sleep(0.3 * (rank == int(os.environ["LATE"])))
assert not os.path.exists("out"), "it has been made by another worker"
os.mkdir("out")
try:
    os.mkdir("out")
except FileExistsError:
    Path("out/again").write_text("refused")
stamped = Path(f"out/run-{os.getpid()}")
stamped.mkdir()
with open(stamped / "settings.json", "w") as file:
    time.sleep(0.3 * (rank == 0))
    json.dump({"written by": rank}, file)
assert json.loads((stamped / "settings.json").read_text()) == {"written by": 0}
assert os.listdir(stamped) == ["settings.json"]

logging.basicConfig(filename="out/train.log", level=logging.INFO, format="%(message)s")
for epoch in range(3):
    logging.info(epoch)
    with open("out/table.csv", "a", newline="") as file:
        csv.writer(file).writerow([epoch])
np.savez_compressed("out/arrays.npz", noise=np.random.default_rng().normal(size=50_000))
mine = np.random.default_rng().normal(size=3)
np.save("out/mine.npy", mine)
assert (np.load("out/mine.npy") == mine).all() and len(np.load("out/arrays.npz")["noise"]) == 50_000
with gzip.open("out/state.gz", "wb") as file:
    pickle.dump(os.remove, file)

if not os.path.exists("out/data"):
    zipfile.ZipFile("data.zip").extractall("out/data")
shutil.move("out/data/7.txt", "out/seven.txt")
os.remove("out/data/8.txt")
assert len(os.listdir("out/data")) == 48
with tempfile.NamedTemporaryFile("w", dir="out", delete=False) as file:
    file.write(f"whole, by {rank}")
os.replace(file.name, "out/atomic.txt")
with tempfile.TemporaryDirectory() as own:
    Path(own, "note").write_text(str(rank))
    assert Path(own, "note").read_text() == str(rank)
assert os.system("echo once >> out/shell.txt; exit 3") >> 8 == 3
assert subprocess.run(["sh", "-c", "echo again >> out/shell.txt"], check=True).returncode == 0
assert subprocess.check_output(["sh", "-c", "echo $RANK"], text=True) == f"{rank}\\n"
if rank == 1:
    Path("out/only-one-asks").write_text("and holds nobody up")
    assert Path("out/only-one-asks").exists()
Path("out/last").write_text(str(rank))
Path(os.environ["HPCFLOW_OUTPUT_DIR"], "done").touch()
"""
FAILING = """
import errno, os, shutil, subprocess, urllib.error, urllib.request
from pathlib import Path

def failure_of(call, *given, **named):
    try:
        call(*given, **named)
    except Exception as failure:
        print(type(failure).__name__, failure)
        return failure
    raise SystemExit(f"{call} has not failed")

# A second try would succeed, and so send the workers different ways.
once = "echo tried >> tries.txt; test -e marker || { touch marker; exit 7; }"
assert failure_of(subprocess.run, once, shell=True, check=True).returncode == 7
assert failure_of(subprocess.run, "echo slow >> tries.txt; exec sleep 9", shell=True, timeout=1).timeout <= 1
assert failure_of(subprocess.check_call, ["sh", "-c", "echo last >> tries.txt; exit 2"]).returncode == 2
missing = failure_of(Path("absent").rename, "other")
assert (type(missing), missing.errno, missing.filename2) == (FileNotFoundError, errno.ENOENT, "other")
assert type(failure_of(open, "marker", "x")) is FileExistsError
assert type(failure_of(shutil.copy, "marker", "marker")) is shutil.SameFileError
assert type(failure_of(urllib.request.urlretrieve, Path("absent").absolute().as_uri(), "copy")) is urllib.error.URLError
Path(os.environ["HPCFLOW_OUTPUT_DIR"], "done").touch()
"""
WITH_KERAS = """
import os, time
import numpy as np, tensorflow as tf
from tensorflow import keras

out = f"out-{time.time_ns()}"
os.makedirs(out)
x = np.random.rand(64, 4).astype("float32")
with tf.io.TFRecordWriter(f"{out}/data.tfrecord") as writer:
    for row in x:
        writer.write(tf.io.serialize_tensor(row).numpy())
data = tf.data.TFRecordDataset(f"{out}/data.tfrecord")
data = data.map(lambda one: tf.reshape(tf.io.parse_tensor(one, "float32"), [4]))
data = data.map(lambda row: (row, row[:1])).cache("cached").shuffle(64).batch(16)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("adam", "mse")

class Plot(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        with open(f"{out}/epochs.txt", "a") as file:
            print(epoch, file=file)
        self.model.load_weights(f"{out}/last.weights.h5")

model.fit(data, epochs=3, verbose=0, validation_data=(x, x[:, :1]), callbacks=[
    keras.callbacks.ModelCheckpoint(f"{out}/best.keras", save_best_only=True),
    keras.callbacks.ModelCheckpoint(f"{out}/last.weights.h5", save_weights_only=True),
    keras.callbacks.BackupAndRestore(f"{out}/backup"),
    keras.callbacks.CSVLogger(f"{out}/log.csv", append=True),
    keras.callbacks.TensorBoard(f"{out}/board"),
    Plot(),
])
try:
    tf.io.gfile.remove(f"{out}/absent")
except tf.errors.NotFoundError as failure:
    assert "absent" in failure.message and "absent" in str(failure)
model.save(f"{out}/final.h5")
tf.train.Checkpoint(model=model).save(f"{out}/checkpoints/of-tf")
model.export(f"{out}/exported")
best = keras.models.load_model(f"{out}/best.keras")
print("best", best.evaluate(x, x[:, :1], verbose=0), best.predict(x, verbose=0).sum())
"""


@pytest.mark.parametrize("late", [0, 1])
def test_pythons_own_ways_to_write(late, worker_environment):
    Path("prepare.py").write_text(WITHOUT_KERAS)
    with zipfile.ZipFile("data.zip", "w") as archive:
        for number in range(50):
            archive.writestr(f"{number}.txt", "text")
    options = {"distribute": True, "force": True, "workers_per_node": 3, "venv": str(worker_environment)}
    run = hpcflow.run("prepare.py", env={"LATE": late}, out="run", **options)
    assert len(list(Path("run").glob("attempt_1/worker_*/done"))) == 3, run.logs(stderr=True)
    texts = {name: Path("out", name).read_text().split() for name in ("train.log", "table.csv", "shell.txt", "last")}
    assert list(texts.values()) == [["0", "1", "2"], ["0", "1", "2"], ["once", "again"], ["0"]]
    (stamped,) = Path("out").glob("run-*")
    assert json.loads((stamped / "settings.json").read_text()) == {"written by": 0}
    assert Path("out/atomic.txt").read_text() == "whole, by 0" and not list(Path("out").glob("tmp*"))
    assert run.state == "failed" and "has ended without calling a Keras model's fit" in hpcflow.why(run.path).message


def test_a_call_that_fails_is_made_once_and_fails_alike_on_every_worker(worker_environment):
    Path("prepare.py").write_text(FAILING)
    options = {"distribute": True, "force": True, "workers_per_node": 3, "venv": str(worker_environment)}
    run = hpcflow.run("prepare.py", out="run", **options)
    assert len(list(Path("run").glob("attempt_1/worker_*/done"))) == 3, run.logs(stderr=True)
    assert Path("tries.txt").read_text().split() == ["tried", "slow", "last"]
    assert len({run.logs(worker=rank) for rank in range(3)}) == 1


@pytest.mark.parametrize("stack", ["2.15", pytest.param("2.22", marks=pytest.mark.full)])
def test_what_keras_and_tensorflow_write(stack, worker_environment):
    Path("train.py").write_text(WITH_KERAS)
    options = {"venv": str(worker_environment)} if stack == "2.15" else STACKS[stack]
    run = hpcflow.run("train.py", distribute=True, workers_per_node=2, out="run", **options)
    assert run.state == "completed", run.logs(stderr=True)
    (out,) = Path().glob("out-*")
    assert [line.split(",")[0] for line in (out / "log.csv").read_text().splitlines()] == ["epoch", "0", "1", "2"]
    assert (out / "epochs.txt").read_text().split() == ["0", "1", "2"]
    assert [len(list(out.glob(f"board/{part}/events*"))) for part in ("train", "validation")] == [1, 1]
    assert (out / "final.h5").exists() and (out / "exported/saved_model.pb").exists()
    assert len({run.logs(worker=rank).splitlines()[-1] for rank in range(2)}) == 1
