"""A real sshd on loopback, whose sessions are inside a sandbox, and which can be made to drop them."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from hpcflow.sandbox import machine
from support import Shell, eventually

# With N and `before` or `after` in the file `cut`, the Nth session kills the sshd that serves its connection.
SESSION = """#!/bin/bash
cd {home}
echo "Welcome to the cluster"
echo >> {folder}/sessions
inside() {{ xargs --null --arg-file={folder}/variables sh -c 'exec env -i "$@" bash -c "$0"' "$SSH_ORIGINAL_COMMAND"; }}
read -r number moment < {folder}/cut
if [[ $number == $(wc -l < {folder}/sessions) ]]; then
    [[ $moment == before ]] || inside &> /dev/null
    kill -9 $PPID
else
    inside
fi
"""


@dataclass
class LoginNode:
    laptop: Shell
    folder: Path

    @property
    def home(self):
        return self.folder / "home"

    def cut(self, session=0, moment="before"):
        (self.folder / "sessions").write_text("")
        (self.folder / "cut").write_text(f"{session} {moment}\n")

    def sessions(self):
        return (self.folder / "sessions").read_text().count("\n")

    def logins(self):
        return (self.folder / "log").read_text().count("Accepted publickey")


@contextlib.contextmanager
def login_node(cluster):
    sshd, ssh = machine.program("sshd"), shutil.which("ssh")
    if not (sshd and ssh):
        pytest.skip("needs openssh-server and openssh-client")
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    with tempfile.TemporaryDirectory(dir="/tmp") as name, socket.create_server(("127.0.0.1", 0)) as free:
        folder, port = Path(name), free.getsockname()[1]
        free.close()
        for part in ("home", "bin"):
            (folder / part).mkdir()
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        variables = cluster.variables | {"HOME": str(folder / "home"), "MODULEPATH_ROOT": "set already"}
        (folder / "variables").write_text("".join(f"{key}={value}\0" for key, value in variables.items()))
        (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        (folder / "config").write_text(
            f"Host login\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes\n"
            f"UserKnownHostsFile {folder}/known\nHost *\nBatchMode yes\nHostName 127.0.0.1\nPort {port}\n"
        )
        scripts = {
            "session": SESSION.format(home=folder / "home", folder=folder),
            "bin/ssh": f'#!/bin/sh\nexec {ssh} -F {folder}/config "$@"\n',
        }
        for script, text in scripts.items():
            (folder / script).write_text(text)
            (folder / script).chmod(0o755)
        settings = [
            f"ListenAddress=127.0.0.1:{port}",
            f"HostKey={folder}/host",
            f"AuthorizedKeysFile={folder}/user.pub",
        ]
        settings += [
            "StrictModes=no",
            "PidFile=none",
            "PasswordAuthentication=no",
            f"ForceCommand=exec {folder}/session",
        ]
        command = [sshd, "-D", "-f", os.devnull, "-E", folder / "log", *(f"-o{one}" for one in settings)]
        # A Slurm that is installed here must not be found, or even looked for.
        (folder / "bin/bash").symlink_to(shutil.which("bash"))
        laptop = Shell(dict(os.environ)).changed(PATH=folder / "bin", XDG_RUNTIME_DIR=folder)
        node = LoginNode(laptop, folder)
        node.cut()
        with subprocess.Popen(command) as daemon:
            try:
                eventually(lambda: (folder / "log").exists() and "listening" in (folder / "log").read_text())
                yield node
            finally:
                for control in folder.glob("hpcflow-ssh-*/*"):
                    laptop("ssh", "-S", control, "-O", "exit", "login", status=None)
                daemon.terminate()
