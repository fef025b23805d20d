"""A real Apptainer image, and a stand-in for Docker's engine."""

import os
import subprocess
import sys

from support import conda_program

# After `docker run --help`. It checks the options, and runs the command with only the variables that they pass.
DOCKER = """
import argparse, os, sys
if sys.argv[1:3] == ["image", "inspect"]:
    sys.exit()
parser = argparse.ArgumentParser(allow_abbrev=False)
for name in "rm", "init":
    parser.add_argument(f"--{name}", action="store_true")
for name in "user", "workdir", "entrypoint", "shm-size", "gpus", "volume", "env":
    parser.add_argument(f"--{name}", action="append", default=[])
parser.add_argument("image", choices=[IMAGE])
parser.add_argument("command", nargs=argparse.REMAINDER)
assert sys.argv[1] == "run"
given = parser.parse_args(sys.argv[2:])
assert f"{os.getcwd()}:{os.getcwd()}" in given.volume and given.workdir == [os.getcwd()]
if folder := os.environ.get("MUST_SEE"):
    assert f"{folder}:{folder}" in given.volume
os.execve("/bin/sh", given.command, {name: os.environ[name] for name in given.env} | {"PATH": IMAGE_PATH})
"""


def build_image(worker_environment, folder):
    """Built by Apptainer from this machine's libraries and the workers' environment, as a folder, which is quick."""
    apptainer = conda_program("apptainer")
    python = (worker_environment / "bin/python").resolve().parents[1]
    libraries = subprocess.run(
        f"ldd /bin/sh /bin/bash /bin/env {python}/bin/python3 $(find {python}/lib/python3*/lib-dynload -name '*.so')",
        shell=True,
        capture_output=True,
        text=True,
    ).stdout.split()
    system = [
        f"/lib/x86_64-linux-gnu/lib{name}"
        for name in ["stdc++.so.6", "gcc_s.so.1", "dl.so.2", "rt.so.1", "pthread.so.0", "util.so.1", "atomic.so.1"]
    ]
    files = sorted({word for word in libraries if word.startswith("/lib")} | set(system))
    links = f"cp -a --parents {python}/bin {python}/lib/lib* .\n"
    links += f"tar -c --exclude=site-packages --exclude=test {python}/lib/python3* | tar -x"
    (folder / "image.def").write_text(
        f"Bootstrap: scratch\n%setup\ncd $APPTAINER_ROOTFS\n{links}\n"
        f"cp -L --parents /bin/sh /bin/bash {' '.join(files)} .\n"
        f"mkdir -p opt tmp etc var/tmp && (cp -al {worker_environment} opt/tf || cp -a {worker_environment} opt/tf)\n"
        "cp /etc/hosts /etc/passwd /etc/group etc\n%environment\nexport PATH=/opt/tf/bin:$PATH\n"
    )
    variables = os.environ | {"PATH": f"{apptainer.parent}:{os.environ['PATH']}", "APPTAINER_TMPDIR": str(folder)}
    built = subprocess.run(
        [apptainer, "build", "--sandbox", "tf", "image.def"], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert built.returncode == 0, built.stderr
    return folder / "tf"


def with_apptainer(shell):
    return shell.changed(PATH=f"{shell.variables['PATH']}:{conda_program('apptainer').parent}")


def with_docker(shell, folder, worker_environment, image):
    known = f"IMAGE, IMAGE_PATH = '{image}', '{worker_environment}/bin:/usr/bin:/bin'"
    (folder / "docker").write_text(f"#!{sys.executable}\n{known}\n{DOCKER}")
    (folder / "docker").chmod(0o755)
    return shell.changed(PATH=f"{folder}:{shell.variables['PATH']}")
