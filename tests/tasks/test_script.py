"""Users' own scripts, on real TensorFlow."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, assert_goes_on_to_a_third_epoch, assert_one_model, record

import hpcflow
from hpcflow import worker

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    ("name", "epochs", "metric"), [("keras_plain.py", 3, "val_loss"), ("graph_style.py", 5, "cost")]
)
def test_an_example_that_knows_nothing_of_hpcflow_is_summarised(laptop, name, epochs, metric):
    run = hpcflow.run(EXAMPLES / name)
    by_epoch = run.summary("epoch")
    assert by_epoch["epoch"].tolist() == list(range(1, epochs + 1))
    assert by_epoch[metric].iloc[-1] < by_epoch[metric].iloc[0]
    assert run.summary("run").loc[0, "accuracy"] > 0.9
    assert "<table" in run._repr_html_()


@pytest.mark.parametrize("callback", ["TensorBoard('logs')", "CSVLogger('history.csv')"])
@pytest.mark.full
def test_logs_that_a_silent_script_keeps_elsewhere_are_read(laptop, callback):
    shutil.copy(EXAMPLES / "shapes.py", ".")
    text = (EXAMPLES / "keras_plain.py").read_text()
    # A log must stay open for longer than the supervisor's pause, and a fast machine trains this in less.
    slow = "tf.keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: time.sleep(0.5))"
    silent = f"verbose=0, callbacks=[tf.keras.callbacks.{callback}, {slow}]"
    Path("train.py").write_text("import time\n" + text.replace("verbose=2", silent))
    by_epoch = hpcflow.run("train.py").summary("epoch")
    assert by_epoch["epoch"].tolist() == [1, 2, 3]
    assert by_epoch[["loss", "val_accuracy"]].notna().all(axis=None)


def test_a_script_runs_as_it_was_submitted_where_it_was_submitted(owens):
    Path("data").mkdir()
    Path("data/n.txt").write_text("7")
    Path("helper.py").write_text("FACTOR = 2")
    Path("train.py").write_text(
        "import os, sys, helper\nfrom hpcflow import worker\n"
        "worker.log(answer=helper.FACTOR * int(open('data/n.txt').read()), secret=len(os.environ['MY_TOKEN']))\n"
        "print(worker.output_dir().name, sys.argv[1:], os.environ['MODE'], os.environ['LOADEDMODULES'])\n"
    )
    Path("first.py").write_text("import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)")
    shell, cpu = owens.changed(MY_TOKEN="hunter2"), ["--gpus-per-node", "0"]
    shell("hpcflow", "run", "first.py", *cpu, "--out", "first")
    options = ["--env", "MY_TOKEN", "--env", "MODE=a $b", "--module", "cuda/9.2.88", "--after", "first", "--nodes", "2"]
    shell("hpcflow", "run", "train.py", *cpu, *options, "--out", "run", "--", "--lr", "a b")
    Path("helper.py").write_text("FACTOR = 100")
    assert "pending" in shell("hpcflow", "status", "run").stdout
    Path("go").touch()
    assert "worker_1 ['--lr', 'a b'] a $b" in shell("hpcflow", "logs", "run", "-f", "--worker", "1").stdout
    assert [(row["answer"], row["secret"]) for row in shell.summary("run")] == [(14, 7)] * 2
    assert not any(b"hunter2" in path.read_bytes() for path in Path("run").rglob("*") if path.is_file())

    lines = shell("hpcflow", "env", "activate", "run").stdout
    probe = "python -c 'import os, horovod; from hpcflow import worker; print(os.environ[\"MODE\"])'"
    assert shell("bash", "-c", f"{lines}\n{probe}").stdout == "a $b\n"


def test_a_script_does_not_run_on_the_cpu_when_gpus_were_asked_for(owens):
    Path("train.py").write_text("open('ran', 'w')")
    assert "sees none" in owens.changed(HPCFLOW_ALLOW_CPU=None)("hpcflow", "run", "train.py", "--wait", status=1).stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize(("pmi", "said"), [("pmi2", "worker 1 failed: KeyError: 'lr'"), ("none", "Horovod joined 1")])
def test_a_horovod_script_stops_when_a_rank_fails_or_is_alone(owens, pmi, said):
    Path("site.toml").write_text(f'extends = "owens"\nmpi.pmi = "{pmi}"')
    Path("train.py").write_text(
        "import time\nimport horovod.tensorflow as hvd\nhvd.init()\nif hvd.rank() == 1: {}['lr']\ntime.sleep(600)"
    )
    words = ["--cluster", "site.toml", "--nodes", "2", "--gpus-per-node", "0", "--wait"]
    assert said in owens("hpcflow", "run", "train.py", *words, status=1).stderr


@pytest.mark.full
def test_requirements_are_installed_over_the_users_own_environment(laptop, worker_environment):
    Path("requirements.txt").write_bytes("\ufeff# mine\r\ntensorflow==2.15.1\r\nhumanize>=4  # why\r\n".encode())
    Path("train.py").write_text("import humanize, numpy; print(humanize.ordinal(2))")
    run = hpcflow.run("train.py", requirements="requirements.txt", venv=worker_environment)
    assert run.logs() == "2nd\n"
    assert not list(worker_environment.glob("lib/*/site-packages/humanize"))
    rows = json.loads(laptop("hpcflow", "env", "list", "--json").stdout)
    ((name, size),) = [(row["name"], row["bytes"]) for row in rows if row["packages"] == ["humanize>=4"]]
    assert size > 10**5
    laptop("hpcflow", "env", "remove", name)
    assert name not in laptop("hpcflow", "env", "list").stdout


def test_an_environment_without_tensorflow_is_found_out_before_the_job(laptop):
    assert "has no tensorflow" in laptop("hpcflow", "run", "mnist", "--venv", sys.prefix, status=1).stderr


def test_outside_a_run_the_workers_functions_do_no_harm():
    worker.log(loss=1)
    assert list(worker.output_dir().iterdir()) == []


def test_the_tf_engine_trains_one_model_on_two_nodes(owens):
    owens("hpcflow", "run", "mnist", "--engine", "tf", "--nodes", "2", "--out", "run", "--wait", "--", "--epochs", "1")
    assert_one_model("run", 2)
    assert owens.summary("run", "run")[0]["test_accuracy"] > 0.85


@pytest.mark.full
def test_the_tf_engine_and_the_callback_work_on_the_newest_tensorflow(laptop):
    run = hpcflow.run("mnist", engine="tf", workers_per_node=2, out="run")
    assert record("run", 0, "status.json")["versions"]["tensorflow-cpu"].startswith("2.22.")
    assert_one_model("run", 2)
    assert run.summary("run").loc[0, "test_accuracy"] > 0.93

    shutil.copy(EXAMPLES / "shapes.py", ".")
    text = (EXAMPLES / "keras_plain.py").read_text().replace("verbose=2", "callbacks=[worker.keras_callback()]")
    Path("train.py").write_text(
        f"from hpcflow import worker\n{text}\nprint('steps', int(model.optimizer.iterations.numpy()))"
    )
    script = hpcflow.run("train.py", ["--epochs", 2], engine="tf", out="keras").path / "job.txt"
    script.write_text(script.read_text().replace("--epochs 2", "--epochs 3"))
    again = hpcflow.run("keras")
    assert again.summary("epoch")["epoch"].tolist() == [1, 2, 3]
    assert f"steps {3 * 71}" in again.logs()


@pytest.mark.full
def test_a_strategy_script_gets_the_tf_engine_and_the_callback(owens):
    Path("train.py").write_text(
        "import sys, numpy as np, tensorflow as tf\nfrom hpcflow import worker\n"
        "with tf.distribute.MultiWorkerMirroredStrategy().scope():\n"
        "    model = tf.keras.Sequential([tf.keras.layers.BatchNormalization(input_shape=(1,))])\n"
        "    model.compile('adam', 'mse')\n"
        "x = np.random.RandomState(0).rand(800, 1)\n"
        "model.fit(x, x, epochs=int(sys.argv[2]), callbacks=[worker.keras_callback()])\n"
    )
    owens("hpcflow", "run", "train.py", "--nodes", "2", "--out", "run", "--wait", "--", "--epochs", "2")
    assert_goes_on_to_a_third_epoch(owens)


def test_local_workers_without_mpi_may_finish_at_different_times(laptop):
    Path("train.py").write_text("import os, time; time.sleep(2 * int(os.environ['PMI_RANK']))")
    assert hpcflow.run("train.py", workers_per_node=2).summary()["state"].tolist() == ["completed"] * 2
