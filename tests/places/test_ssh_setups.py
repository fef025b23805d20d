"""ssh as people have it set up: their shell, their profile, their config, and their site's second factor."""

import json
import os
import pty
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from support import HPCFLOW, finish
from support.login_node import CODE, login_node

full = pytest.mark.full
THERE = ["train.py", "--cluster", "owens", "--gpus-per-node", "0", "--ssh", "login"]
ASKING = ["hpcflow", "run", *THERE, "--dry-run"]  # one call, in a login shell
ANSWER = "by Slurm's estimate"


@pytest.fixture(autouse=True)
def script():
    Path("train.py").write_text("import os\nprint('loss=0.5', os.environ.get('FROM_PROFILE'))")


@pytest.fixture
def node(login):
    login.cut()
    yield login
    (login.home / ".bash_profile").unlink(missing_ok=True)
    login.configure()


def need(*shells):
    if missing := [one for one in shells if not shutil.which(one)]:
        pytest.skip(f"needs {missing[0]}")


def goes_all_the_way(node, from_profile):
    node.laptop("hpcflow", "run", *THERE, "--out", "run", "--wait")
    assert node.laptop("hpcflow", "logs", "run").stdout == f"loss=0.5 {from_profile}\n"
    said = node.laptop("hpcflow", "shell", "run", "--", "bash", "-c", "echo $FROM_PROFILE; exit 7", status=7).stdout
    assert said.endswith(f"{from_profile}\n")


@full
@pytest.mark.parametrize("shell", ["zsh", "tcsh"])
def test_another_login_shell_works_though_its_files_print_and_read(owens, shell):
    with login_node(owens, shell) as node:
        (node.home / ".zshenv").write_text("echo -n $ZSH_NAME; echo quota >&2; read answer; echo > ~/zsh\n")
        (node.home / ".cshrc").write_text("echo -n $shell\nset answer = $<\necho > ~/tcsh\n")
        (node.home / ".bash_profile").write_text("export FROM_PROFILE=yes")
        goes_all_the_way(node, "yes")
        assert [one for one in ("zsh", "tcsh") if (node.home / one).exists()] == [shell]


PROFILES = {
    "zsh": "exec zsh -l",
    "tcsh": "exec tcsh",
    "dash": "exec dash",
    "without exec": "zsh",
    "reads": "read -p 'Continue? ' answer; cat > /dev/null",
    "prints": "printf 'no newline'; echo noise >&2; cd() { builtin cd \"$@\" && ls; }",
    "moves": "cd /tmp; set -euC",
    "lingers": "while [[ -e ~/.bash_profile ]]; do sleep 1; done &",
}


@pytest.mark.parametrize("profile", [one if one == "tcsh" else pytest.param(one, marks=full) for one in PROFILES])
def test_a_profile_may_start_another_shell_or_read_its_input(node, owens, profile):
    need("zsh", "tcsh")
    (node.home / ".bash_profile").write_text(f"export SBATCH_TIME=no SQUEUE_PARTITION=none\n{PROFILES[profile]}\n")
    node.laptop("hpcflow", "run", *THERE, "--sbatch", "begin=now+1hour", "-J", "profiled", "--out", "run")
    status = json.loads(node.laptop("hpcflow", "status", "run", "--json").stdout)
    queued = owens("squeue", "--noheader", "--name=profiled", "--format=%i").stdout.split()
    assert (status["state"], [status["job_id"]]) == ("pending", queued)


@full
@pytest.mark.parametrize("shell", ["zsh", "tcsh"])
def test_the_job_and_a_shell_have_what_the_profiles_other_shell_has_set(node, shell):
    need(shell)
    (node.home / ".bash_profile").write_text(f"exec {shell}")
    (node.home / ".zshenv").write_text("export FROM_PROFILE=zsh\n")
    (node.home / ".tcshrc").write_text("setenv FROM_PROFILE tcsh\n")
    try:
        goes_all_the_way(node, shell)
    finally:
        (node.home / ".zshenv").unlink(), (node.home / ".tcshrc").unlink()


@full
@pytest.mark.parametrize("profile", ["read answer", "exec tcsh"])
def test_a_shell_has_the_terminal_and_what_is_typed_there(node, profile):
    need("tcsh")
    (node.home / ".bash_profile").write_text(profile)
    words = [*HPCFLOW, "shell", *THERE[1:], "--", "bash", "-c", "test -t 0 && echo ready && read line && exit $line"]
    ours, theirs = pty.openpty()
    with subprocess.Popen(words, stdin=theirs, stdout=theirs, env=node.laptop.variables) as process:
        os.close(theirs)
        with open(ours, "r+b", buffering=0) as terminal:
            assert any(b"ready" in line for line in terminal)
            terminal.write(b"5\n")
            assert process.wait(120) == 5


def test_a_profile_that_exits_is_named_with_its_own_words(node):
    (node.home / ".bash_profile").write_text("echo 'Your allocation has expired'; echo 'Call 4321' >&2; exit")
    said = node.laptop(*ASKING, status=3).stderr.partition("error: ")[2]
    assert all(part in said for part in ("login profile", "allocation has expired", "Call 4321", "~/.bash_profile"))


@full
@pytest.mark.parametrize(
    ("shell", "name", "text", "cause"),
    [
        ("bash", ".bashrc", "exec zsh", "starts another shell"),
        ("tcsh", ".cshrc", "exec bash", "starts another shell"),
        ("zsh", ".zshenv", "exec tcsh", "starts another shell"),
        ("zsh", ".zshenv", "echo Use login2; exit", 'did not answer hpcflow\'s command; it said: "Use login2"'),
        ("bash", ".bashrc", "cat", "did not answer"),
        ("bash", ".bashrc", "yes 'Choose 1 or 2'", "Choose 1 or 2"),
        ("nologin", ".hushlogin", "", "This account is currently not available"),
    ],
)
def test_a_start_up_file_that_keeps_commands_from_running_is_explained(owens, shell, name, text, cause):
    need("zsh", "tcsh")
    with login_node(owens, shell) as node:
        (node.home / name).write_text(f"{text}\n")
        said = node.laptop("hpcflow", "run", *THERE, status=3).stderr
        assert (cause in said, "~/.cshrc" in said, (node.home / "hpcflow-runs").exists()) == (True, True, False)


@full
def test_a_profile_that_traces_or_echoes_shows_no_secret(node):
    (node.home / ".bash_profile").write_text("set -xv; cat")
    said = node.laptop.changed(MINE="s3cr3t")("hpcflow", "run", *THERE, "--env", "MINE")
    assert "Submitted job" in said.stderr and "s3cr3t" not in said.stdout + said.stderr


@pytest.mark.parametrize(
    "lines",
    [
        ["RemoteCommand tmux attach", "RequestTTY force", "LocalForward {port} 127.0.0.1:{port}"],
        pytest.param(["SessionType none", "StdinNull yes", "ForkAfterAuthentication yes"], marks=full),
        pytest.param(["PermitLocalCommand yes", "LocalCommand echo hello", "LogLevel DEBUG"], marks=full),
    ],
    ids=["interactive", "tunnel", "talkative"],
)
def test_a_config_that_was_written_for_another_use_works(node, lines):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        node.configure("ExitOnForwardFailure yes", *(line.format(port=taken.getsockname()[1]) for line in lines))
        assert ANSWER in node.laptop.changed(SHELL="/bin/sh")(*ASKING).stdout


@full
def test_a_runtime_folder_that_is_gone_does_not_stop_the_sharing(node, monkeypatch):
    from hpcflow.places.transports import ssh_config

    monkeypatch.setenv("PATH", node.laptop.variables["PATH"])
    for unusable in ("/run/user/nobody", os.getcwd() + "/long" * 20):
        monkeypatch.setenv("XDG_RUNTIME_DIR", unusable)
        assert f"ControlPath=/tmp/hpcflow-ssh-{os.getuid()}/%C" in ssh_config.options_for("login")


@pytest.fixture(scope="module")
def guarded(owens):
    with login_node(owens, "bash", second_factor=True) as node:
        yield node


def typing(node, code, before=""):
    """A laptop whose user gives that code whenever ssh asks. `prompts` has a line for each time."""
    Path("prompts").write_text("")
    asking = node.write("askpass", f"#!/bin/bash\necho $1 >> {Path.cwd()}/prompts\n{before}\necho {code}\n")
    return node.laptop.changed(SSH_ASKPASS=asking, SSH_ASKPASS_REQUIRE="force")


def prompts():
    return len(Path("prompts").read_text().splitlines())


SHARING = {
    "none": [],
    "no persist": ["ControlMaster auto", "ControlPath {}"],
    "brief": ["ControlMaster auto", "ControlPath {}", "ControlPersist 1", "LogLevel ERROR"],
    "master": ["ControlMaster yes", "ControlPath {}", "ControlPersist 1h"],
    "only a path": ["ControlPath {}"],
}


@full
@pytest.mark.parametrize("sharing", SHARING)
def test_a_second_factor_is_asked_for_once_and_its_instructions_are_seen(guarded, sharing):
    guarded.configure("BatchMode no", *(line.format(guarded.folder / "socket-%p") for line in SHARING[sharing]))
    laptop = typing(guarded, CODE)
    first = laptop("hpcflow", "run", *THERE, "--sbatch", "begin=now+1hour", "--out", "run").stderr
    later = laptop("hpcflow", "status").stderr + laptop("hpcflow", "cancel").stderr
    assert (prompts(), first.count("Authorised use only"), later.count("Authorised use only")) == (1, 1, 0)
    assert "Open the app on your phone" in Path("prompts").read_text() + first


@full
def test_the_instructions_come_before_the_code_is_typed(guarded):
    guarded.configure("BatchMode no")
    process = typing(guarded, CODE, f"until [[ -e {Path.cwd()}/read ]]; do /bin/sleep 0.1; done").start(*ASKING)
    try:
        assert any("Authorised use only" in line for line in process.stderr)
    finally:
        Path("read").touch()
    assert ANSWER in finish(process).stdout


@full
def test_a_connection_that_the_user_opened_by_hand_is_used(guarded):
    guarded.configure("BatchMode no", f"ControlPath {guarded.folder}/socket-%p")
    laptop = typing(guarded, CODE)
    laptop("ssh", "-M", "-o", "ControlPersist=10m", "login", "true")
    assert (ANSWER in laptop(*ASKING).stdout, prompts()) == (True, 1)


@full
def test_a_wrong_code_is_not_tried_again_by_whoever_waits(guarded):
    guarded.configure("BatchMode no", "NumberOfPasswordPrompts 1")
    typing(guarded, CODE)("hpcflow", "run", *THERE, "--sbatch", "begin=now+1hour", "--out", "run")
    guarded.hang_up()
    said = typing(guarded, "000000")("hpcflow", "logs", "-f", status=3).stderr
    assert (said.count("Permission denied"), prompts()) == (1, 1)


@full
def test_somebody_who_types_slowly_has_longer_than_a_silent_host(guarded, cli, monkeypatch):
    guarded.configure("BatchMode no")
    monkeypatch.setattr("hpcflow.places.transports.reply.SILENCE_SECONDS", 10)
    for name in ("PATH", "XDG_RUNTIME_DIR", "SSH_ASKPASS", "SSH_ASKPASS_REQUIRE"):
        monkeypatch.setenv(name, typing(guarded, CODE, "/bin/sleep 12").variables[name])
    assert ANSWER in cli(*ASKING[1:]).stdout
    guarded.hang_up()
    monkeypatch.setattr("hpcflow.places.transports.reply.LOGIN_SECONDS", 1)
    assert "was not completed in 1 seconds" in cli(*ASKING[1:]).stderr


@full
def test_a_silent_build_is_not_taken_for_a_connection_that_hangs(node, cli, monkeypatch):
    node.be_the_laptop(monkeypatch)
    cli("render", *THERE[:-2], "--out", "run")
    Path("run/setup.sh").write_text("sleep 12; echo built")
    monkeypatch.setattr("hpcflow.places.transports.reply.SILENCE_SECONDS", 10)
    said = cli("run", "run", "--ssh", "login").stderr
    assert "built\nSubmitted job" in said


@full
def test_sessions_that_hang_there_do_not_cost_a_login_for_every_later_call(node, cli, monkeypatch):
    node.be_the_laptop(monkeypatch)
    node.configure()
    node.cut(0, "hangs")
    logins = node.logins()
    for _ in range(14):
        assert "gave no answer for 120 seconds" in cli(*ASKING[1:]).stderr
    assert node.logins() - logins == 3  # sshd allows ten sessions on a connection, and the eleventh logs in by itself.
