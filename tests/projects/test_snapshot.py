import json
import os
from pathlib import Path

import pytest
from support.projects import commit_all, git, plan_of, write

import hpcflow
from hpcflow.projects import files as limits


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
    commit_all()
    write({"src/train.py": "changed = 1"})
    run = hpcflow.render("src/train.py")
    script = json.loads((run.path / "plan.json").read_text())["script"]
    assert script["git_commit"] == git("rev-parse", "HEAD")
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
    assert (result.returncode, "does not seem to be distributed" in result.stderr) == (0, warns)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--env", "HF_TOKEN=hunter2"], "give only HF_TOKEN"),
        (["--env", "NOT_SET_HERE"], "not set"),
        (["--requirements", "private.txt"], "line 2"),
        (["--requirements", "local.txt"], "is not a requirement"),
        (["--mem", "1.5G"], "size in whole numbers"),
        (["--sbatch", "qos=a\nb"], "one long option"),
        (["--module", "a;b"], "one module"),
    ],
)
def test_options_that_would_leak_or_break_are_refused(cli, words, said):
    write({"train.py": "", "private.txt": "\nx @ https://me:hunter2@example.org/x.zip", "local.txt": "two words"})
    result = cli("run", "train.py", "--cluster", "owens", *words)
    assert (result.returncode, Path("hpcflow-runs").exists()) == (2, False)
    assert said in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("mark", ["hpcflow.toml", "pyproject.toml", "setup.py", ".git/HEAD", "README.md"])
def test_the_project_is_copied_from_its_root(mark):
    write({mark: "", "tools/prepare.py": "", "configs/data/set.yaml": "", "results/.gitkeep": ""})
    run = hpcflow.render("tools/prepare.py")
    assert copied(run) >= {"tools/prepare.py", "configs/data/set.yaml"}
    assert (run.path / "code/results").is_dir()
    assert (plan_of(run)["workload"], plan_of(run)["job_name"]) == ("prepare.py", "prepare")


def test_without_a_mark_or_in_a_home_folder_it_is_the_scripts_own_folder(monkeypatch, tmp_path):
    write({"a/train.py": "", "other.py": ""})
    assert copied(hpcflow.render("a/train.py")) == {"train.py"}
    write({".git/HEAD": ""})
    monkeypatch.setenv("HOME", str(tmp_path))
    assert copied(hpcflow.render("a/train.py")) == {"train.py"}
    assert copied(hpcflow.render("a/train.py", project=".")) == {"a/train.py", "other.py"}


def test_source_code_is_never_dropped_for_its_name():
    code = ["id_loss.py", "token_classification/model.py", "data/a/b/reader.py", "get_token.sh", "lib/x.py"]
    code += ["plans/x.py", "plans/plan.json", "special_tokens_map.json", "train.py"]
    write(dict.fromkeys(code, "") | {"id_rsa": "", "secrets/db.json": "", "api_keys.sh": "export HF_TOKEN=hunter2"})
    commit_all()
    write({".gitignore": "lib/"})  # git goes on tracking it.
    assert copied(hpcflow.render("train.py")) == set(code)


def test_what_is_left_out_is_said_and_can_be_added(cli):
    write({"train.py": "", "data/a/1.png": "", "w.h5": "", "gen/x.py": "", ".gitignore": "gen", "data/key.pem": ""})
    said = cli("render", "train.py", "--out", "first").stderr
    assert all(part in said for part in ("data/ (data)", "w.h5 (neither", "gen/ (in .gitignore)", "--include"))
    assert json.loads(Path("first/snapshot.json").read_text())["left_out"]["data"] == ["data/"]
    run = hpcflow.render("train.py", include=["data", "*.h5", "gen/x.py"])
    assert copied(run) == {"train.py", "data/a/1.png", "w.h5", "gen/x.py"}
    for path, complaint in ("nothing", "no such file"), ("..", "outside the project"):
        result = cli("render", "train.py", "--include", path)
        assert (result.returncode, complaint in result.stderr) == (2, True)


def test_the_diff_is_recorded_without_that_of_a_secret():
    write({"train.py": "a = 1\n", "old.py": "gone = 1\n", ".env": "KEY=old\n", "secrets.yaml": "a\n"})
    commit_all()
    write({"train.py": "a = 2\n", ".env": "KEY=hunter2\n", "secrets.yaml": "hunter2\n"})
    Path("old.py").unlink()
    diff = hpcflow.render("train.py").path / "changes.diff"
    assert "hunter2" not in diff.read_text()
    git("checkout", "-q", ".")
    git("apply", str(diff))
    assert (Path("train.py").read_text(), Path("old.py").exists()) == ("a = 2\n", False)


def test_links_that_loop_or_lead_nowhere_stop_nothing():
    write({"train.py": "", "real/x.py": ""})
    for name, target in {"latest": "latest", "real/up": "..", "gone": "nowhere", "twin": "real"}.items():
        Path(name).symlink_to(target)
    assert copied(hpcflow.render("train.py")) == {"train.py", "real/x.py", "twin/x.py"}


def test_a_crowded_folder_is_data_whatever_its_name():
    write({"train.py": "", "labels/make.py": ""} | {f"labels/{number}.json": "" for number in range(1001)})
    assert copied(hpcflow.render("train.py")) == {"train.py", "labels/make.py"}


def test_a_repository_past_the_limit_leaves_a_script_its_own_folder(cli, monkeypatch):
    monkeypatch.setattr(limits, "LIMIT_FILES", 3)
    write({"setup.py": "", "mine/train.py": ""} | {f"theirs/{number}.py": "" for number in range(3)})
    result = cli("render", "mine/train.py", "--out", "run")
    assert (os.listdir("run/code"), "limit of 3 files" in result.stderr) == (["train.py"], True)
    assert cli("render", "mine/train.py", "--project", ".").returncode == 2


def test_for_another_machine_small_files_that_are_named_go_along_and_the_rest_is_warned_of(cli):
    write({"train.py": "open('labels.csv'); open('data/x.bin')", "labels.csv": "", "other.csv": "", "data/x.bin": ""})
    said = cli("render", "train.py", "--cluster", "owens", "--ssh", "login", "--out", "run").stderr
    assert sorted(os.listdir("run/code")) == ["labels.csv", "train.py"]
    assert "seems to read data, which will not be there" in said


def test_the_warning_names_every_file_that_will_be_missing(cli):
    names = [f"part{number}.libsvm" for number in range(8)]
    write({"train.py": f"inputs = {names}"} | dict.fromkeys(names, "0" * 2**21))
    said = cli("render", "train.py", "--cluster", "owens", "--ssh", "login", "--out", "run").stderr
    assert f"seems to read {', '.join(names)}, which will not be there" in said
