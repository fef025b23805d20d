import json
import os
import subprocess
from pathlib import Path

import pytest

import hpcflow
from hpcflow.projects import files as limits


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def copied(run):
    return {str(path.relative_to(run.path / "code")) for path in (run.path / "code").rglob("*") if path.is_file()}


def test_code_is_copied_and_data_secrets_ignored_files_and_earlier_runs_are_not():
    code = ["train.py", "net/layers.py", "data/loader.py", "conf.yaml", "scratch_keep.py", "tokenizer.json"]
    rest = [".env", "secrets.json", "data/a.json", "raw_data/x/y.txt", "m.h5", "scratch_1.py", "net/old/x.py", "v/x.py"]
    write(
        dict.fromkeys([*code, *rest, "v/pyvenv.cfg"], "")
        | {".gitignore": "scratch_*\r\n!*keep.py\r\n", "net/.gitignore": "old/"}
    )
    hpcflow.render("train.py", out="earlier")
    assert copied(hpcflow.render("train.py")) == set(code)


def test_the_commit_is_recorded_and_the_repositorys_ignores_apply():
    write({"src/train.py": "", "src/big.py": "", ".gitignore": "big.py"})
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@localhost"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "x"]):
        subprocess.run([*git, *words], check=True)
    write({"src/train.py": "changed = 1"})
    run = hpcflow.render("src/train.py")
    script = json.loads((run.path / "plan.json").read_text())["script"]
    assert script["git_commit"] == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert (script["git_dirty"], copied(run)) == (True, {"src/train.py"})


def test_too_much_code_is_refused():
    write({"train.py": "", "huge.so": ""})
    os.truncate("huge.so", limits.LIMIT_BYTES + 1)
    with pytest.raises(hpcflow.HpcflowError, match="limit of 500 MiB"):
        hpcflow.render("train.py")
    assert not Path("hpcflow-runs").exists()


@pytest.mark.parametrize(
    ("files", "warns"),
    [
        ({"train.py": "# import horovod", "other.py": "import horovod.keras"}, True),
        ({"train.py": "from lib import setup", "lib/setup.py": "import horovod.tensorflow as hvd"}, False),
        ({"train.py": "s = tf.distribute.MultiWorkerMirroredStrategy()"}, False),
    ],
)
def test_several_workers_for_a_script_that_trains_alone_get_a_warning(cli, files, warns):
    write(files)
    result = cli("render", "train.py", "--cluster", "pitzer", "--nodes", "2")
    assert (result.returncode, "no sign of being distributed" in result.stderr) == (0, warns)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--env", "HF_TOKEN=hunter2"], "give only HF_TOKEN"),
        (["--env", "NOT_SET_HERE"], "not set"),
        (["--requirements", "private.txt"], "line 2"),
        (["--requirements", "local.txt"], "is not a requirement"),
        (["--mem", "1.5G"], "whole size"),
        (["--sbatch", "qos=a\nb"], "one long option"),
        (["--module", "a;b"], "one module"),
    ],
)
def test_options_that_would_leak_or_break_are_refused(cli, words, said):
    write({"train.py": "", "private.txt": "\nx @ https://me:hunter2@example.org/x.zip", "local.txt": "-e ."})
    result = cli("run", "train.py", "--cluster", "owens", *words)
    assert (result.returncode, Path("hpcflow-runs").exists()) == (2, False)
    assert said in result.stderr
    assert "hunter2" not in result.stderr
