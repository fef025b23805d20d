"""Text stays text, and private stays private."""

import json
import os
import stat
import subprocess
from pathlib import Path

import pytest
from support import HPCFLOW, start_sandbox

import hpcflow

AWKWARD = [
    "--sep",
    ":",
    "touch",
    "RAN",
    ":",
    "-n",
    "1",
    "",
    "it's",
    "a b",
    "$HOME",
    "\\",
    "'\\''",
    "&",
    "line\nbreak",
    "é",
]


def assert_arguments_arrive(shell, *options):
    Path("train.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    words = ["--gpus-per-node", "0", "--workers-per-node", "2", "--out", "run", "--wait", *options]
    shell("hpcflow", "run", "train.py", *words, "--", *AWKWARD)
    assert [json.loads(hpcflow.open_run("run").logs(rank)) for rank in (0, 1)] == [AWKWARD] * 2
    assert not list(Path().rglob("RAN"))


@pytest.mark.parametrize(("place", "via"), [("laptop", "sbatch"), ("owens", "sbatch"), ("owens", "submitit")])
def test_no_launcher_reads_a_scripts_arguments(request, place, via):
    assert_arguments_arrive(request.getfixturevalue(place), "--via", via)


def test_nor_does_mpiexec_under_submitit():
    Path("site.toml").write_text('extends = "owens"\nmpi.launcher = "mpiexec"')
    for shell in start_sandbox("site.toml"):
        assert_arguments_arrive(shell)


@pytest.mark.parametrize(
    "variable",
    [
        *(
            f"{name}=hunter2"
            for name in ["PGPASSWORD", "MYSQL_PWD", "DB_PASS", "GITHUB_PAT", "HFTOKEN", "SSHPASS", "dbpass"]
        ),
        *(
            f"{name}=hunter2"
            for name in ["OPENAIAPIKEY", "GPG_PASSPHRASE", "CLIENTSECRET", "REDISCLI_AUTH", "ADMIN_PW"]
        ),
        "HUB=hf_" + "hunter" * 6 + "hunter2",
        "DSN=Server=db;Password=hunter2",
        "REMOTE=https://hunter2hunter2hunter2hunter2@example.org/x.git",
    ],
)
def test_a_secret_is_neither_stored_nor_shown(cli, variable):
    result = cli("render", "mnist", "--env", variable)
    assert (result.returncode, os.listdir()) == (2, [])
    assert "looks like a secret" in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(
    "variable",
    [
        "TOKENIZERS_PARALLELISM=false",
        "MAX_TOKENS=512",
        "BYPASS=cache",
        "NUM_PASS=2",
        "DATA_PATH=/d",
        "PATTERN=a",
        "PWD=/x",
        "KEYPOINTS=17",
    ],
)
def test_a_setting_with_a_like_name_is_taken(variable):
    assert f"export {variable}" in (hpcflow.render("mnist", env=variable).path / "job.txt").read_text()


def test_an_argument_that_looks_like_a_secret_is_warned_of(cli):
    Path("train.py").touch()
    said = cli("render", "train.py", "--", "--api-key", "hunter2", "--sort-key", "loss", "--eos-token=</s>").stderr
    assert (said.count("looks like a secret"), "--api-key" in said, "hunter2" in said) == (1, True, False)


@pytest.mark.parametrize("line", ["hpcflow", "HPCflow>=0.1", "hpcflow[test] @ git+https://example.org/hpcflow.git"])
def test_hpcflow_is_never_installed_from_an_index(cli, line):
    Path("requirements.txt").write_text(f"{line}\nsix\n")
    result = cli("render", "mnist", "--requirements", "requirements.txt", "--out", "run")
    assert "the line for hpcflow is ignored" in result.stderr
    assert json.loads(Path("run/plan.json").read_text())["packages"] == ["six", "numpy<2"]


@pytest.mark.parametrize(
    ("umask", "modes"),
    [
        (0o022, [0o600, 0o755, 0o644, 0o700]),
        (0o002, [0o600, 0o775, 0o664, 0o700]),
        (0o077, [0o600, 0o700, 0o600, 0o700]),
    ],
)
def test_copies_are_as_private_as_their_originals_and_follow_the_umask(umask, modes):
    Path("private").mkdir(0o700)
    originals = {"config.yaml": 0o600, "prepare.sh": 0o755, "train.py": 0o444, "private/notes.txt": 0o644}
    for name, mode in originals.items():
        Path(name).touch()
        Path(name).chmod(mode)
    before = os.umask(umask)
    try:
        run = hpcflow.render("train.py")
    finally:
        os.umask(before)
    names = ["config.yaml", "prepare.sh", "train.py", "private"]
    assert [stat.S_IMODE((run.path / "code" / name).stat().st_mode) for name in names] == modes
    assert {stat.S_IMODE(path.stat().st_mode) for path in run.path.glob("runtime/**/")} == {0o777 & ~umask}


@pytest.mark.parametrize(("ending", "cause"), [("", "none"), ("print('x' * 10**5)", "disk-quota")])
def test_a_full_disk_is_named_and_fails_no_script_that_ended_well(laptop, ending, cause):
    in_own_mounts = ["unshare", "--map-root-user", "--mount", "bash", "-c"]
    Path("disk").mkdir()
    if subprocess.run([*in_own_mounts, "mount -t tmpfs none disk"], capture_output=True).returncode:
        pytest.skip("needs user namespaces, for a small file system")
    Path("train.py").write_text(f"import os\nos.system('cat /dev/zero > disk/fill 2> /dev/null')\n{ending}")
    script = 'mount -t tmpfs -o size=4m none disk; "$@" run train.py --out disk/run >&2; "$@" why disk/run --json'
    found = json.loads(laptop(*in_own_mounts, script, "-", *HPCFLOW, status=None).stdout)
    assert (found["cause"], "disk" in found["message"]) == (cause, True)
