"""The system's ssh, so that the user's own config, jump hosts and two-factor login apply."""

import contextlib
import functools
import io
import os
import re
import secrets
import shlex
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import platformdirs

from hpcflow.bash.templates import piece
from hpcflow.findings import HpcflowError, InputError, Unanswered
from hpcflow.places.transports import reply, ssh_config
from hpcflow.places.transports.reply import Reply, Unreachable, last_words

Said = subprocess.CompletedProcess[str]
Store = Callable[[str, IO[bytes]], object]
_COMMAND = "bash -s hpcflow"  # The user's own shell reads this, and it may be csh. All else is on standard input.
_NOT_THERE, _NOT_FOUND = 96, 127  # exit statuses


class FolderAway(Unanswered):
    def __init__(self, place: str, said: str) -> None:
        words = f' ("{last_words(said)}")' if said.strip() else ""
        fix = (
            "if its file system is unavailable, repeat the command later; if the folder was moved, move it back; "
            "if it was deleted, use hpcflow cancel --gone"
        )
        super().__init__("ssh", f"the run is not at {place}{words}", fix)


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


class Connection:
    def __init__(self, host: str) -> None:
        if not shutil.which("ssh"):
            raise HpcflowError("ssh", "there is no ssh on this machine", "install OpenSSH's client")
        if host not in _named_hosts():
            fix = f"if you trust it: echo {shlex.quote(host)} >> {shlex.quote(str(_hosts_file()))}"
            raise InputError(
                "ssh", f"this run is on {host!r}, which you have never named in --ssh or in your settings", fix
            )
        self.host = host

    @functools.cached_property
    def _options(self) -> list[str]:
        return ssh_config.options_for(self.host)

    def call(self, command: list[str], patient: bool = False) -> Said:
        """As slurm.commands.call, in a login shell there."""
        text = f"unset ${{!SQUEUE_@}} ${{!SCANCEL_@}} SLURM_TIME_FORMAT\n{shlex.join(command)}"
        return self.script(text, patient=patient)

    def script(self, text: str, shown: bool = False, patient: bool = False, run: str | None = None) -> Said:
        """In a login shell, and inside the folder `run`, if that is given.

        With `shown`, its errors and progress go to ours. One that is `patient` may be silent for as long as it likes.
        """
        beating = f"heartbeat={reply.SILENCE_SECONDS / 6:g}\n{piece('ssh/heartbeat.sh')}\n" if patient else ""
        with self._asking(f"exec < /dev/null\n{beating}{_entering(run)}{text}", login=True, shown=shown) as answer:
            output = answer.readall().decode(errors="replace")
            errors = self._finish(answer, run)
        if answer.status == _NOT_FOUND and (program := re.search(r"\b(sbatch|squeue|scancel|scontrol|srun):", errors)):
            message = f"a login shell on {self.host} has no {program[1]} on its PATH"
            fix = "name one of the cluster's login nodes; if Slurm is a module there, load it in ~/.bash_profile"
            raise Unanswered("ssh", message, fix)
        return subprocess.CompletedProcess(text, answer.status or 0, output, errors)

    def interactive(self, script: str, on_a_terminal: bool) -> list[str]:
        """The words that run a file that `in_a_login_shell` has made, with this process's input and output."""
        return ["ssh", *self._options, "-t" if on_a_terminal else "-T", "--", self.host, f"bash {script}"]

    def upload(self, source: Path, names: Sequence[str], folder: str, is_new: bool = True) -> None:
        """`folder` has no character that a shell reads. One that is not new is never made again, half empty."""

        def pack(stream: IO[bytes]) -> None:
            with tarfile.open(fileobj=stream, mode="w|gz") as archive:
                for name in names:
                    archive.add(source / name, name)

        entering = f"mkdir -p {folder} && cd {folder} || exit\n" if is_new else _entering(folder)
        with self._asking(f"{entering}tar -xzmf - --no-same-owner", more=pack) as answer:
            errors = self._finish(answer, folder)
        if answer.status:
            message = f"the run could not be copied to {self.host}:{folder}: {last_words(errors)}"
            raise HpcflowError("ssh", message, "free some space there, or name another folder with --ssh HOST:FOLDER")

    def download(self, text: str, store: Store, run: str | None = None, spool: Path | None = None) -> str:
        """The script prints one line, which is returned, and then a compressed tar archive.

        With a folder to `spool` it in, nothing is stored unless all has come.
        """
        with contextlib.ExitStack() as stack:
            answer = stack.enter_context(self._asking(f"exec < /dev/null\n{_entering(run)}{text}"))
            stream: IO[bytes] = stack.enter_context(io.BufferedReader(answer))
            if spool:
                shutil.copyfileobj(stream, kept := stack.enter_context(tempfile.TemporaryFile(dir=spool)))
                self._check_read(answer, run)
                (stream := kept).seek(0)
            line = stream.readline().decode(errors="replace").strip()
            try:
                with tarfile.open(fileobj=stream, mode="r|gz") as archive:
                    for member in archive:
                        if member.isfile() and (content := archive.extractfile(member)):
                            store(member.name, content)
            except (tarfile.TarError, EOFError) as failure:
                self._check_read(answer, run)
                fix = f"repeat the command; if that fails too, check whether `ssh {self.host} true` prints anything"
                raise Unreachable(f"the files from {self.host} arrived damaged: {failure}", fix) from None
            self._check_read(answer, run)
        return line

    def _check_read(self, answer: Reply, run: str | None) -> None:
        errors = self._finish(answer, run)
        if answer.status:
            message = f"the files on {self.host} could not be read: {last_words(errors) or 'no reason was given'}"
            raise Unreachable(message, "repeat the command when the files can be read")

    def _finish(self, answer: Reply, run: str | None) -> str:
        errors = answer.finish()
        if run and answer.status == _NOT_THERE:
            raise FolderAway(f"{self.host}:{run}", errors)
        return errors

    @contextlib.contextmanager
    def _asking(
        self, script: str, login: bool = False, shown: bool = False, more: Callable[[IO[bytes]], object] | None = None
    ) -> Iterator[Reply]:
        """`more` writes what the script reads."""
        mark, pipe = f"hpcflow-{secrets.token_hex(12)}", subprocess.PIPE
        work = piece("ssh/answer.sh.j2", mark=mark, script=script)
        work = in_a_login_shell(work) if login else work
        words = ["ssh", *self._options, "-T", "--", self.host, _COMMAND]
        with tempfile.TemporaryFile() as request:
            # Its work is in braces, so that a request that is cut short does nothing at all.
            text = piece("ssh/request.sh.j2", mark=mark, work=work, another_shell=reply.ANOTHER_SHELL)
            request.write(os.fsencode(f"{text}\n"))
            if more:
                more(request)
            request.flush()
            os.lseek(request.fileno(), 0, os.SEEK_SET)
            logs_in = not ssh_config.is_connected(self.host, self._options)
            with subprocess.Popen(words, stdin=request, stdout=pipe, stderr=pipe) as ssh:
                answer = Reply(self.host, mark, ssh, request, shown, logs_in)
                try:
                    yield answer
                finally:
                    answer.close()
                    _end(ssh)
                    if answer.crowded:  # Or else each further call would log in by itself.
                        ssh_config.retire(self.host, self._options)


def in_a_login_shell(script: str) -> str:
    """A script that runs this one after the user's profile, whatever that reads or starts."""
    return piece("ssh/login.sh.j2", script=script)


def _entering(run: str | None) -> str:
    return f"{piece('ssh/enter.sh.j2', folder=run, not_there=_NOT_THERE)}\n" if run else ""


def _end(ssh: "subprocess.Popen[bytes]") -> None:
    """TERM first, on which an ssh that is asking for a code puts the terminal right."""
    ssh.terminate()
    try:
        ssh.wait(5)
    except subprocess.TimeoutExpired:
        ssh.kill()
