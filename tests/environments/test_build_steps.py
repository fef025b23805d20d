"""While setup.sh builds, it says what it is doing, stages the data, and starts nothing that would be refused."""

import os
import pty
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import ROOT, Shell, eventually, finish, sample_arrays, write_idx

import hpcflow

# It simulates uv. Compiling Horovod lasts until the file `go` exists, and then ends with the status in that file.
INSTALLER = f"""#!/bin/bash
echo "$*" >> "$0.calls"
if [[ $1 == venv ]]; then
    mkdir -p "$5/bin"
    printf '#!/bin/sh\\n[ "$1" != -m ] || exec {sys.executable} "$@"\\n' > "$5/bin/python"
    chmod +x "$5/bin/python"
elif [[ $* == *horovod==* ]]; then
    echo "   Building horovod==0.28.1"
    echo "Downloading https://me:secret@example.org/a.whl"
    bash -c 'echo $$ > "$0/compiler"; until [[ -s $0/go ]]; do sleep 0.05; done' "${{0%/*}}"
    echo "c++: fatal error: Killed signal terminated program cc1plus"
    exit "$(< "${{0%/*}}/go")"
fi
"""


@pytest.fixture
def builder(tmp_path):
    Path("uv").write_text(INSTALLER)
    Path("uv").chmod(0o755)
    yield Shell(dict(os.environ)).changed(HPCFLOW_CACHE_DIR=tmp_path / "cache", HPCFLOW_UV=tmp_path / "uv", CXX="true")
    (tmp_path / "go").write_text("1")


@pytest.fixture
def both_under_way(builder):
    """Horovod is being compiled, and MNIST is being downloaded from a server that has not answered."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        shell = builder.changed(HPCFLOW_MNIST_MIRROR=f"http://127.0.0.1:{server.getsockname()[1]}/")
        process = shell.start("setsid", "bash", hpcflow.render("mnist").path / "setup.sh")
        server.settimeout(120)
        with server.accept()[0] as download:
            eventually(lambda: Path("compiler").exists() and Path("compiler").read_text())
            assert list(Path("cache/data").iterdir())
            yield process, server, download


def assert_nothing_is_left(process):
    def has_ended():
        group = [one for one in psutil.process_iter(["status"]) if one.info["status"] != "zombie"]
        return not [one for one in group if session_of(one.pid) == process.pid]

    eventually(has_ended, 15)
    assert not [*Path("cache").glob("data/*"), *Path("cache").glob("*/*/ready"), *Path("cache").glob("*/*.data")]


def session_of(pid):
    try:
        return os.getsid(pid)
    except ProcessLookupError:
        return None


def test_a_failed_compiler_stops_the_download(both_under_way):
    Path("go").write_text("1")
    said = finish(both_under_way[0], status=1).stderr
    assert said.count("error: compiling Horovod failed because memory ran out") == 1 and "MNIST" not in said
    assert_nothing_is_left(both_under_way[0])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_or_scancel_stops_both_steps(both_under_way, number):
    os.killpg(both_under_way[0].pid, number)
    said = finish(both_under_way[0], status=-number).stderr
    assert "error" not in said and "Traceback" not in said
    assert_nothing_is_left(both_under_way[0])


def test_the_environment_does_not_wait_for_the_data_and_a_warning_is_given_once(both_under_way):
    process, server, download = both_under_way
    Path("go").write_text("0")
    eventually(lambda: list(Path("cache").glob("*/*/ready")))
    download.sendall(b"HTTP/1.0 404 Not Found\r\n\r\n")
    server.close()
    said = finish(process).stderr
    assert said.count("warning: MNIST could not be downloaded") == 1 and "404" in said
    assert not list(Path("cache").glob("*/*/staged*"))


def with_data(folder):
    Path(folder).mkdir()
    write_idx(Path(folder), sample_arrays())
    return hpcflow.render("mnist", ["--data", folder]).path


def test_bad_data_stops_the_compiler(builder):
    """As on a cluster that is reached over ssh, where the launcher cannot read the data."""
    run = with_data("digits")
    next(Path("digits").iterdir()).write_text("damaged")
    process = builder.start("setsid", "bash", run / "setup.sh")
    (error,) = [line for line in finish(process, status=1).stderr.splitlines() if line.startswith("error")]
    assert "digits" in error
    assert_nothing_is_left(process)


def test_data_that_has_gone_is_refused_before_anything_is_installed(builder, tmp_path):
    run = with_data("my $digits")
    shutil.rmtree("my $digits")
    assert f"{tmp_path}/my $digits does not exist" in builder("bash", run / "setup.sh", status=1).stderr
    assert not Path("cache").exists()


@pytest.mark.parametrize(
    "words",
    [
        "run mnist --epochs many",
        "run mnist --data nowhere",
        "run mnist --env NOT_SET_ANYWHERE",
        "sweep mnist --grid epochs=1,many",
        "scale mnist --workers-per-node 1,2 --data nowhere",
        "map work.py --inputs nowhere",
    ],
)
def test_what_is_refused_starts_no_build(builder, tmp_path, words):
    Path("work.py").write_text("def process(path): ...")
    result = builder.changed(UV_OFFLINE=1, UV_CACHE_DIR=tmp_path / "empty")("hpcflow", *words.split(), status=2)
    assert any(word in result.stderr for word in ("many", "nowhere", "NOT_SET_ANYWHERE"))
    assert "setup.sh" not in result.stderr and not Path("cache").exists()


@pytest.mark.full
@pytest.mark.parametrize("words", ["run mnist", "sweep mnist --grid epochs=1,2", "scale mnist --nodes 1,2"])
def test_what_slurm_would_refuse_starts_no_build(owens, tmp_path, words):
    Path("site.toml").write_text('extends = "owens"\nnode_types.gpu.gpus = 8')
    shell = owens.changed(HPCFLOW_ENVIRONMENT=None, HPCFLOW_CACHE_DIR=tmp_path / "cache")
    said = shell("hpcflow", *words.split(), "--cluster", "site.toml", "--gpus-per-node", 8, status=1).stderr
    assert "node configuration is not available" in said and not Path("cache").exists()


def test_a_terminal_shows_the_time_and_the_package_of_a_long_step(builder):
    ours, theirs = pty.openpty()
    command, shown = ["bash", hpcflow.render("probe").path / "setup.sh"], b""
    with subprocess.Popen(command, env=builder.variables | {"TERM": "xterm"}, stderr=theirs) as process:
        os.close(theirs)
        while b"(building horovod)" not in shown:
            shown += os.read(ours, 4096)
        Path("go").write_text("0")
    os.close(ours)
    assert process.returncode == 0 and b"\r\x1b[K  compiling Horovod ... " in shown and b"secret" not in shown


@pytest.mark.full
def test_a_log_gets_whole_lines_during_a_long_step(builder):
    process = builder.start("bash", hpcflow.render("probe").path / "setup.sh")
    assert any("compiling Horovod" in line for line in process.stderr)
    Path("go").write_text("0")
    rest = process.stderr.read()
    assert process.wait() == 0 and "still running after" in rest and "(building horovod)" in rest and "\x1b" not in rest


@pytest.mark.parametrize(
    ("added", "is_checked"),
    [("tqdm", False), ("tried_in_vain", True), ("json.py", True), ("hook.pth", True), ("tensorflow-plugins", True)],
)
def test_tensorflow_is_imported_again_only_if_a_requirement_could_break_it(tmp_path, added, is_checked):
    Path("framework.py").write_text("import json\ntry:\n    import tried_in_vain\nexcept ImportError:\n    pass")
    for name in (added, "base.pth", "mpi.pth", "pip", "pip-24.0.dist-info"):
        Path("extras", name).mkdir(parents=True)
    script = f"""set -e; environment={tmp_path}/base; {sys.executable} -m venv --without-pip base
        source {ROOT}/jobscripts/setup/note_imports.sh; source {ROOT}/jobscripts/setup/affects_import.sh
        affects_import framework extras && echo unknown
        base/bin/python -c "${{noting_imports}}import framework"
        ! affects_import framework extras || echo checked"""
    said = Shell(dict(os.environ))("bash", "-c", script).stdout.split()
    assert said == (["unknown", "checked"] if is_checked else ["unknown"])


def test_once_pip_installs_the_progress_line_no_longer_names_a_download():
    Path("log").write_text("  Downloading tzdata-2025.2-py3-none-any.whl\nInstalling collected packages: six, tzdata\n")
    command = ["bash", "-c", 'source "$0"; log=log lines=0; latest', ROOT / "jobscripts/setup/step.sh"]
    assert subprocess.check_output(command, text=True) == " (installing the packages)\n"
