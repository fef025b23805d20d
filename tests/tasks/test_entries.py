"""Every way to start a project, in every place."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, eventually, finish, job_of, record
from support.projects import lab, notebook, plan_of, write

import hpcflow
from hpcflow.sandbox import installs

full = pytest.mark.full
STARTS = {
    "script": ["scripts/go.py"],
    "module": ["-m", "lab.train"],
    "shell": ["scripts/run.sh"],
    "command": ["--exec", "lab-train"],
    "notebook": ["notebooks/go.ipynb"],
}
ON_OWENS = ["--cluster", "owens", "--gpus-per-node", "0"]
SEEN = {"python": True, "version": "1.2", "relative": "lr: 1", "beside": "lr: 1", "copied": True}
QUICK = {("laptop", name) for name in STARTS if name != "notebook"} | {("login", "shell")}


@pytest.mark.parametrize(
    ("place", "start"),
    [
        pytest.param(place, start, marks=[] if (place, start) in QUICK else full)
        for place in ("laptop", "owens", "login")
        for start in STARTS
    ],
)
def test_a_project_runs_unedited(request, place, start):
    lab()
    shell = request.getfixturevalue(place)
    shell, options = (shell.laptop, [*ON_OWENS, "--ssh", "login"]) if place == "login" else (shell, ON_OWENS[2:])
    shell("hpcflow", "run", *STARTS[start], *options, "--out", "run", "--wait", "--", "a b", "--lr=2")
    assert json.loads(shell("hpcflow", "logs", "run").stdout) == SEEN | {"argv": ["a b", "--lr=2"]}
    assert shell.summary("run")[0]["loss"] == 0.5
    if place == "login":
        (fetched,) = shell("hpcflow", "fetch", "run", "result.txt").stdout.split()
        assert Path(fetched).read_text() == "done"
    else:
        assert Path("result.txt").read_text() == "done"


@pytest.mark.parametrize("start", ["shell", *(pytest.param(name, marks=full) for name in STARTS if name != "shell")])
def test_a_sweeps_points_write_apart(laptop, start):
    lab()
    laptop("hpcflow", "sweep", *STARTS[start], "--grid", "lr=1,2", "--out", "sweep", "--", "rate={lr}")
    assert [json.loads(run.logs())["argv"] for run in hpcflow.open_run("sweep").runs] == [["rate=1"], ["rate=2"]]
    assert (os.listdir("sweep/point_1/work"), Path("result.txt").exists()) == (["result.txt"], False)


@full
@pytest.mark.parametrize("start", STARTS)
def test_a_study_takes_every_start(owens, start):
    lab()
    owens("hpcflow", "scale", *STARTS[start], "--nodes", "1,2", "--gpus-per-node", "0", "--out", "study", "--wait")
    assert [(row["workers"], row["loss"]) for row in owens.summary("study", "run")] == [(1, 0.5), (2, 0.5)]


@full
def test_hydra_finds_its_settings_and_is_swept_with_assignments(laptop):
    code = "import hydra\n@hydra.main(config_path='../conf', config_name='c', version_base=None)\n"
    code += "def main(c): print(f'score={c.opt.lr * c.extra}')\nmain()"
    write({"tools/train.py": code, "conf/c.yaml": "opt: {lr: 1}", "requirements.txt": "hydra-core"})
    sweep = hpcflow.sweep("tools/train.py", grid={"opt.lr": [2, 3], "+extra": [10]}, requirements="requirements.txt")
    assert sweep.summary()["score"].tolist() == [20, 30]


def test_a_shell_scripts_exception_and_logs_are_found(laptop):
    code = "import time\nf = open('log.csv', 'w'); f.write('epoch,loss\\n0,0.25\\n'); f.flush(); time.sleep(1)\n"
    write({"a.py": code + "raise ValueError('two\\nlines')", "run.sh": "python a.py", "on.sh": "python a.py\ntrue"})
    assert "worker 0 failed: ValueError: two\n" in laptop("hpcflow", "run", "run.sh", "--out", "run", status=1).stderr
    assert (laptop.why("run")["cause"], laptop.summary("run")[0]["loss"]) == ("python-exception", 0.25)
    assert "a.py raised ValueError, but the command continued" in laptop("hpcflow", "run", "on.sh").stdout


def test_a_shell_script_may_set_pythons_path_anew(laptop):
    write({"run.sh": "PYTHONPATH=lib python a.py", "lib/b.py": ""})
    write({"a.py": "import b\nfrom hpcflow import worker\nworker.log(loss=2)"})
    assert hpcflow.run("run.sh").summary()["loss"].tolist() == [2]


def test_an_import_that_the_environment_lacks_is_named_before_the_job(laptop):
    write({"a.py": "import json, pandas, no_such_module"})
    said = laptop("hpcflow", "run", "a.py", "--venv", sys.prefix, status=1).stderr
    assert said.index("the code imports no_such_module, and") < said.index("Started")


def test_a_program_that_is_not_there_is_named(laptop):
    result = laptop("hpcflow", "run", "--exec", "no-such-program", status=1)
    assert "there is no program no-such-program" in result.stderr
    assert "cannot start no-such-program" in result.stderr


@full
def test_a_notebook_is_kept_as_executed_when_a_cell_fails(laptop):
    write(
        {"a.ipynb": notebook("print(f'score={2 * lr}')", "assert lr < 2, 'high'", "print('end')", parameters="lr = 0")}
    )
    laptop("hpcflow", "sweep", "a.ipynb", "--grid", "lr=1,2", "--out", "s", status=1)
    assert [(row["state"], row["score"]) for row in laptop.summary("s", "run")] == [("completed", 2), ("failed", 4)]
    cells = json.loads(Path("s/point_1/attempt_1/worker_0/a.ipynb").read_text())["cells"]
    assert [[output["output_type"] for output in cell["outputs"]] for cell in cells[-3:]] == [["stream"], ["error"], []]
    found = laptop.why("s")
    assert (found["cause"], 'File "a.ipynb, cell 3", line 1' in found["evidence"][0]) == ("python-exception", True)


@full
def test_a_notebook_whose_paths_lead_from_its_own_folder_runs_there(laptop):
    write({"setup.py": "", "data/n.txt": "7", "nb/helper.py": ""})
    write({"nb/a.ipynb": notebook("import helper\nprint(open('../data/n.txt').read())")})
    assert hpcflow.run("nb/a.ipynb").logs() == "7\n"


LOOP = """
import os, sys, time
from hpcflow import worker
print("up", flush=True)
while os.environ["HPCFLOW_ATTEMPT"] == "attempt_1":
    if worker.should_stop():
        time.sleep(1)
        open("saved", "w").close()
        sys.exit()
    time.sleep(0.01)
"""


@pytest.mark.parametrize("start", ["run.sh", pytest.param("a.ipynb", marks=full)])
def test_the_warning_reaches_the_training_and_what_follows_it_waits_for_the_next_attempt(owens, start):
    write({"a.py": LOOP, "run.sh": 'python a.py 2>&1 | tee /dev/null\necho "$HPCFLOW_ATTEMPT" >> after\n'})
    write({"a.ipynb": notebook(LOOP, "open('after', 'a').write(os.environ['HPCFLOW_ATTEMPT'] + '\\n')")})
    process = owens.start("hpcflow", "run", start, "--gpus-per-node", "0", "--out", "run", "--wait")
    eventually(lambda: (path := Path("run/attempt_1/worker_0/stdout")).exists() and path.read_text())
    owens("scancel", "--signal=USR2", job_of("run"))
    finish(process, seconds=200)
    assert (Path("saved").exists(), Path("after").read_text()) == (True, "attempt_2\n")


@pytest.mark.parametrize("start", ["run.sh", pytest.param("a.ipynb", marks=full)])
def test_a_cancelled_training_has_time_to_save(laptop, start):
    write(
        {"a.py": LOOP, "run.sh": "python a.py | tee log\ntouch after", "a.ipynb": notebook(LOOP, "open('after', 'w')")}
    )
    run = hpcflow.run(start, out="run", wait=False)
    eventually(Path("run/attempt_1/worker_0/listening").exists)
    run.cancel()
    assert (run.wait(30).state, Path("saved").exists(), Path("after").exists()) == ("cancelled", True, False)


@full
def test_each_training_of_a_shell_script_has_its_own_checkpoint(laptop):
    code = "import sys, numpy as np, tensorflow as tf\nm = tf.keras.Sequential([tf.keras.layers.Dense(1)])\n"
    code += "m.compile('sgd', 'mse'); m.fit(np.ones((4, 1)), np.ones(4), epochs=2, verbose=0)\n"
    write({"a.py": code + "print(len(m.history.epoch))", "run.sh": "python a.py\npython a.py\n"})
    run = hpcflow.run("run.sh", resumable=True)
    assert (
        [line for line in run.logs().splitlines() if line.isdecimal()],
        len(list(run.path.glob("checkpoints/*.npz"))),
    ) == (["2", "2"], 2)


@full
@pytest.mark.parametrize("start", ["run.sh", "a.ipynb"])
def test_horovod_joins_its_ranks_from_a_shell_script_and_a_notebook(owens, start):
    code = "import horovod.tensorflow as hvd\nhvd.init()\nprint(f'ranks={hvd.size()}')"
    write({"a.py": code, "run.sh": "python a.py", "a.ipynb": notebook(code)})
    owens("hpcflow", "run", start, "--nodes", "2", "--gpus-per-node", "0", "--out", "run", "--wait")
    assert [row["ranks"] for row in owens.summary("run")] == [2, 2]


def test_without_tensorflow_the_ranks_find_each_other_and_their_models_are_not_averaged(owens):
    code = """
import os, socket, time
rank, address = int(os.environ["RANK"]), (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if rank == 0:
    socket.create_server(address).accept()
else:
    while socket.socket().connect_ex(address): time.sleep(0.1)
print(f"accuracy={0.5 + rank / 4} world={os.environ['WORLD_SIZE']} local={os.environ['LOCAL_RANK']}")
"""
    write({"a.py": code})
    owens("hpcflow", "run", "a.py", "--nodes", "2", *ON_OWENS, "--venv", sys.prefix, "--out", "run", "--wait")
    assert [(row["accuracy"], row["local"]) for row in owens.summary("run")] == [(0.5, 0), (0.75, 0)]
    (whole,) = owens.summary("run", "run")
    assert (whole["accuracy"], whole["world"], "model of its own" in whole["note"]) == (None, 2, True)


@full
def test_a_plain_keras_script_trains_on_a_machine_with_no_compiler_and_no_mpi(laptop, tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    for program in Path("/usr/bin").iterdir():
        if not any(part in program.name for part in ("cc", "++", "mpi", "make", "clang", "ninja", "cpp")):
            (tools / program.name).symlink_to(program)
    (tools / "python3.11").unlink(missing_ok=True)
    (tools / "python3.11").symlink_to(os.path.realpath(sys.executable))
    bare = laptop.changed(PATH=tools, HPCFLOW_CACHE_DIR=tmp_path / "cache")
    bare("hpcflow", "run", ROOT / "examples/keras_plain.py", "--out", "run")
    assert bare.summary("run")[0]["accuracy"] > 0.9
    assert (plan_of("run")["engine"], {"horovod", "mpi4py"} & set(record("run", 0, "status.json")["versions"])) == (
        "none",
        set(),
    )
    assert "compiler" in bare("hpcflow", "run", "mnist", status=1).stderr
    shutil.rmtree(tmp_path / "cache")


@full
def test_a_built_in_workload_trains_alone_without_an_engine(laptop):
    run = hpcflow.run("mnist", ["--epochs", 1], engine="none")
    assert run.summary().loc[0, "test_accuracy"] > 0.8


@full
@pytest.mark.parametrize("start", ["run.sh", "a.ipynb"])
def test_what_the_code_installs_by_itself_stays_out_of_the_shared_environment(laptop, start):
    code = "import humanize, numpy; print(humanize.__file__)"
    write(
        {
            "run.sh": f"pip install -q humanize numpy\npython -c '{code}'",
            "a.ipynb": notebook("%pip install -q humanize", code),
        }
    )
    run = hpcflow.run(start)
    assert Path(run.logs().splitlines()[-1]).is_relative_to(run.path)


@full
def test_why_names_keras_3s_crash_and_not_the_gpu_that_a_sandbox_lacks(owens):
    message = "Attempt to convert a value (PerReplica:{\\n  0: x\\n}) with an unsupported type"
    write({"a.py": f"raise ValueError('{message}')"})
    said = owens("hpcflow", "run", "a.py", "--engine", "tf", "--out", "run", "--wait", status=1).stderr
    assert "failed: ValueError: Attempt to convert a value" in said
    assert "this job runs TensorFlow 2.15.1 and not" in said
    assert (owens.why("run")["cause"], "tf-keras" in owens.why("run")["fix"]) == ("python-exception", True)


@full
@pytest.mark.parametrize("start", [["-m", "a"], ["run.sh"], ["a.ipynb"]], ids=str)
def test_every_start_works_on_the_oldest_python(laptop, start):
    python = installs.interpreter("3.6")
    if not os.path.exists(python):
        pytest.skip("needs Python 3.6 from pyenv")
    laptop(python, "-m", "venv", "old")
    laptop("old/bin/python", "-m", "pip", "install", "pip==21.3.1")
    code = "import pathlib, sys\nfrom hpcflow import worker\nprint(sys.version[:3], pathlib.Path('c.yaml').read_text())"
    write({"a.py": code, "run.sh": "python a.py", "a.ipynb": notebook(code), "c.yaml": "old"})
    laptop("hpcflow", "render", *start, "--venv", "old", "--out", "run")
    write({"a.py": "1 / 0", "c.yaml": "new"})
    assert hpcflow.run("run").logs() == "3.6 old\n"
