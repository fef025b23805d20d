"""The system's ssh, so that the user's own config, jump hosts and two-factor login apply."""

import contextlib
import functools
import os
import shlex
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import platformdirs

from hpcflow.findings import HpcflowError, InputError, Unanswered

_MARK = b"--- hpcflow answers ---"  # A login shell may print anything before it.
_SSH_FAILED = 255


class Unreachable(Unanswered):
    def __init__(self, host: str, said: str) -> None:
        reason = "".join(said.strip().splitlines()[-1:]) or "it was cut"
        super().__init__(
            "ssh", f"the connection to {host} failed: {reason}", f"repeat the command when `ssh {host}` works"
        )
        #: Trying again and again could get the account locked.
        self.refused = any(sign in said for sign in ("Permission denied", "Host key", "authentication failures"))


def _hosts_file() -> Path:
    return platformdirs.user_state_path("hpcflow") / "hosts"


def _named_hosts() -> list[str]:
    return _hosts_file().read_text().split() if _hosts_file().is_file() else []


def remember(host: str) -> None:
    """The user has named it. A run folder that somebody else sent may name any host, and that is not enough."""
    if host not in _named_hosts():
        _hosts_file().parent.mkdir(parents=True, exist_ok=True)
        with _hosts_file().open("a") as file:
            file.write(f"{host}\n")


@functools.cache
def _sharing(host: str) -> list[str]:
    """One connection for all commands, and so one login, unless the user's config arranges that itself."""
    config = subprocess.run(["ssh", "-G", "--", host], stdin=subprocess.DEVNULL, capture_output=True).stdout
    if b"\ncontrolpath " in config and b"\ncontrolmaster false" not in config:
        return []
    folder = Path(
        os.environ.get("XDG_RUNTIME_DIR") or "/tmp", f"hpcflow-ssh-{os.getuid()}"
    )  # A socket's path is short.
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid() or folder.lstat().st_mode & 0o077:
        raise HpcflowError("ssh", f"{folder} is not yours alone", "remove it, or set XDG_RUNTIME_DIR")
    return ["-o", "ControlMaster=auto", "-o", f"ControlPath={folder}/%C", "-o", "ControlPersist=30m"]


class Connection:
    def __init__(self, host: str) -> None:
        if not shutil.which("ssh"):
            raise HpcflowError("ssh", "there is no ssh on this machine", "install OpenSSH's client")
        if host not in _named_hosts():
            fix = f"if you trust it: echo {shlex.quote(host)} >> {shlex.quote(str(_hosts_file()))}"
            raise InputError("ssh", f"this run is on {host!r}, which you have never named to hpcflow", fix)
        self.host = host

    def call(self, command: list[str]) -> subprocess.CompletedProcess[str]:
        """As slurm.commands.call, in a login shell there."""
        return self.script(f"unset ${{!SQUEUE_@}} ${{!SCANCEL_@}} SLURM_TIME_FORMAT\n{shlex.join(command)}")

    def script(self, text: str, shown: bool = False) -> subprocess.CompletedProcess[str]:
        """With `shown`, its errors and progress go to ours."""
        with self._session("bash -l -s", _writing(text), shown) as session:
            output = session.answer().read().decode(errors="replace")
        return subprocess.CompletedProcess(text, session.process.returncode, output, session.said)

    def interactive(self, command: str, on_a_terminal: bool) -> list[str]:
        """The words that run it there, with this process's input and output."""
        return ["ssh", *_sharing(self.host), "-t" if on_a_terminal else "-T", "--", self.host, command]

    def upload(self, source: Path, names: Sequence[str], folder: str) -> None:
        """`folder` has no character that a shell reads, since the user's there may be csh."""

        def pack(stream: IO[bytes]) -> None:
            with tarfile.open(fileobj=stream, mode="w|gz") as archive:
                for name in names:
                    archive.add(source / name, name)

        with self._session(f"mkdir -p {folder} && tar -xzmf - --no-same-owner -C {folder}", pack) as session:
            pass
        if session.process.returncode:
            message = f"the run could not be copied to {self.host}:{folder}: {session.said.strip()[-300:]}"
            raise HpcflowError("ssh", message, "make room there, or name another folder with --ssh HOST:FOLDER")

    def download(self, text: str, store: Callable[[str, IO[bytes]], object]) -> str:
        """The script prints one line, which is returned, and then a compressed tar archive."""
        with self._session("bash -s", _writing(text)) as session:
            stream = session.answer()
            line = stream.readline().decode(errors="replace").strip()
            with contextlib.suppress(tarfile.TarError, EOFError), tarfile.open(fileobj=stream, mode="r|gz") as archive:
                for member in archive:
                    if member.isfile() and (content := archive.extractfile(member)):
                        store(member.name, content)
        if session.process.returncode:
            raise Unreachable(self.host, session.said)
        return line

    @contextlib.contextmanager
    def _session(self, command: str, send: Callable[[IO[bytes]], object], shown: bool = False) -> Iterator["_Session"]:
        words = ["ssh", *_sharing(self.host), "-T", "-o", "ServerAliveInterval=15", "--", self.host, command]
        with tempfile.TemporaryFile() as errors, tempfile.TemporaryFile() as given:
            send(given)
            given.seek(0)
            with subprocess.Popen(words, stdin=given, stdout=subprocess.PIPE, stderr=None if shown else errors) as ssh:
                session = _Session(ssh)
                yield session
                ssh.communicate()
            errors.seek(0)
            session.said = errors.read().decode(errors="replace")
        if ssh.returncode == _SSH_FAILED or ssh.returncode < 0:
            raise Unreachable(self.host, session.said)


class _Session:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self.process, self.said = process, ""

    def answer(self) -> IO[bytes]:
        """Its output, after the login shell's."""
        assert self.process.stdout
        next((line for line in self.process.stdout if line.endswith(_MARK + b"\n")), None)
        return self.process.stdout


def _writing(script: str) -> Callable[[IO[bytes]], object]:
    # In braces, so that a script that is cut short does nothing at all.
    return lambda stream: stream.write(b"{\necho '%s'\n%s\n} < /dev/null\n" % (_MARK, os.fsencode(script)))
