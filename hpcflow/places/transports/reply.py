"""What one ssh prints. Only what stands between our two marks is an answer, whatever its exit status says."""

import codecs
import contextlib
import io
import os
import re
import selectors
import subprocess
import sys
import time
from typing import IO, Any

from hpcflow.findings import Unanswered

SILENCE_SECONDS: float = 120
LOGIN_SECONDS: float = 600  # Somebody may have to find their phone.
ANOTHER_SHELL = 97  # the exit status of a shell that has taken our input for its own
_SSH_FAILED = 255
_CHUNK_BYTES = 2**16
_MOST_NOTICE_BYTES = 2**20  # A menu may repeat its question for ever.
_PARTING_SECONDS = 2  # Something that the profile started may keep the session open.
_REFUSALS = ("Permission denied", "Host key", "authentication failures")
_OF_SSH = re.compile(r"(?m)^(ssh: |kex_exchange|Connection (closed|reset|timed out)|\S+: Permission denied \().*\n")


class Unreachable(Unanswered):
    def __init__(self, message: str, fix: str, refused: bool = False) -> None:
        super().__init__("ssh", message, fix)
        self.refused = refused  # Trying again and again could get the account locked.


def last_words(text: str) -> str:
    """On one line, and without what would steer a terminal."""
    plain = re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0e-\x1f\x7f-\x9f]", "", text)
    lines = [" ".join(line.split()) for line in plain.splitlines() if re.search(r"\w", line)]
    return " / ".join(list(dict.fromkeys(lines))[-8:])[-600:]


class Reply(io.RawIOBase):
    """Reading it gives the script's output, and raises Unreachable rather than end before the closing mark."""

    def __init__(
        self, host: str, mark: str, ssh: "subprocess.Popen[bytes]", request: IO[bytes], shown: bool, logs_in: bool
    ) -> None:
        """It `logs_in` where no shared connection was open."""
        assert ssh.stdout and ssh.stderr
        self._host, self._mark, self._ssh, self._request, self._shown = host, mark, ssh, request, shown
        self._logs_in = logs_in
        self._pipes = selectors.DefaultSelector()
        self._pipes.register(ssh.stdout, selectors.EVENT_READ, self._take_output)
        self._pipes.register(ssh.stderr, selectors.EVENT_READ, self._take_errors)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._output, self._errors, self._notice = bytearray(), "", ""
        self._opened = self._errors_opened = self._errors_closed = False
        self._heard_at = time.monotonic()
        self._sent_bytes = 0
        self.status: int | None = None

    @property
    def crowded(self) -> bool:
        """Whether the shared connection had no session to spare, as when earlier ones hang there."""
        return "Session open refused by peer" in self._notice

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # The end of what has come may be the start of the closing mark.
        while self.status is None and not (self._opened and len(self._output) > 2 * len(self._mark)):
            if not self._listen():
                raise self._failure()
            self._check_the_time()
        count = min(len(buffer), len(self._output) - (2 * len(self._mark) if self.status is None else 0))
        buffer[:count] = self._output[:count]
        del self._output[:count]
        return count

    def finish(self) -> str:
        """Reads to the end. Returns the script's standard error."""
        while self.read(_CHUNK_BYTES):
            pass
        deadline = time.monotonic() + (SILENCE_SECONDS if self._errors_opened else _PARTING_SECONDS)
        while not self._errors_closed and time.monotonic() < deadline and self._listen():
            pass
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._ssh.wait(_PARTING_SECONDS)
        return self._errors

    def close(self) -> None:
        self._pipes.close()
        super().close()

    def _listen(self) -> bool:
        """False once ssh is gone. A jump host's ssh, or a shared connection, may hold its pipes for longer."""
        gone = self._ssh.poll() is not None
        ready = self._pipes.select(0 if gone else 0.05)
        for pipe, _ in ready:
            if chunk := os.read(pipe.fd, _CHUNK_BYTES):
                pipe.data(chunk)
            else:
                self._pipes.unregister(pipe.fd)
        if self._opened and ready:
            self._heard_at = time.monotonic()
        return bool(ready) or not gone

    def _take_output(self, chunk: bytes) -> None:
        if self.status is not None:
            return
        self._output += chunk
        if not self._opened and (opening := f"\n{self._mark} opens\n".encode()) in self._output:
            self._opened, self._output = True, self._output.partition(opening)[2]
        if self._opened and (closing := re.search(rb"\n%s closes (\d+)\n" % self._mark.encode(), self._output)):
            self.status, self._output = int(closing[1]), self._output[: closing.start()]

    def _take_errors(self, chunk: bytes) -> None:
        if self._errors_closed:
            return
        text = self._decoder.decode(chunk.replace(b"\0", b""))  # A heartbeat is a NUL.
        known, self._errors = len(self._errors), self._errors + text
        if not self._errors_opened:
            self._notice, opening, rest = self._errors.partition(f"\n{self._mark} errors\n")
            if self._logs_in:  # A banner, or how to give the second factor. ssh's own complaint is in our error.
                _show(_OF_SSH.sub("", self._without_ours(self._notice[known:])))
            if not opening:
                return
            self._errors_opened, self._errors, known = True, rest, 0
        self._errors, closing, _ = self._errors.partition(f"\n{self._mark} done\n")
        self._errors_closed = bool(closing)
        if self._shown:
            _show(self._errors[known:])

    def _without_ours(self, text: str) -> str:
        """A host may echo the request, whose line with the mark can hold a secret."""
        return "".join(line for line in text.splitlines(keepends=True) if self._mark not in line)

    def _check_the_time(self) -> None:
        now = time.monotonic()
        if (sent := os.lseek(self._request.fileno(), 0, os.SEEK_CUR)) != self._sent_bytes:
            self._sent_bytes, self._heard_at = sent, now
        if not self._opened and len(self._output) + len(self._errors) > _MOST_NOTICE_BYTES:
            raise self._not_run()
        logging_in = self._logs_in and not (sent or self._opened)  # ssh reads its input only after the login.
        limit = LOGIN_SECONDS if logging_in else SILENCE_SECONDS
        if now - self._heard_at <= limit:
            return
        if logging_in:
            message = f"the login to {self._host} was not completed in {limit:g} seconds{self._said()}"
            raise Unreachable(message, "repeat the command, and answer what ssh asks", refused=True)
        message = f"{self._host} gave no answer for {limit:g} seconds{self._said()}"
        raise Unreachable(message, f"repeat the command when `ssh {self._host} squeue` answers")

    def _said(self) -> str:
        before = "" if self._opened else f"{self._output.decode(errors='replace')}\n"
        notice = self._notice if self._errors_opened and not self._opened else ""
        words = last_words(self._without_ours(f"{before}{notice}\n{self._errors}"))
        return f'; it said: "{words}"' if words else ""

    def _failure(self) -> Unreachable:
        fix, status = f"repeat the command when `ssh {self._host}` works", self._ssh.returncode
        if status == _SSH_FAILED or status < 0:
            reason = last_words("\n".join(self._without_ours(self._errors).strip().splitlines()[-3:]))
            refused = not self._opened and any(sign in reason for sign in _REFUSALS)
            return Unreachable(f"the connection to {self._host} failed: {reason or 'it was interrupted'}", fix, refused)
        if self._opened:
            return Unreachable(f"the reply from {self._host} was cut short{self._said()}", fix)
        return self._not_run()

    def _not_run(self) -> Unreachable:
        host, guard = self._host, "run it only in interactive shells; in bash, use `[[ $- == *i* ]] && ...`"
        if self._ssh.returncode == ANOTHER_SHELL:
            cause = f"on {host}, your shell's start-up file starts another shell instead of hpcflow's command"
            fix = f"find the `exec` or `newgrp` in ~/.bashrc, ~/.zshenv or ~/.cshrc there, and {guard}"
        elif f"\n{self._mark} reached\n".encode() in self._output:
            cause = f"on {host}, your login profile made bash exit before it answered"
            fix = f"see what `ssh {host} bash -lc hostname` says; if ~/.bash_profile exits or starts a program, {guard}"
        else:
            cause = f"{host} accepted the login, but did not answer hpcflow's command"
            fix = (
                f"repeat the command when `ssh {host} hostname` prints the host's name. The cause may be a notice, "
                "a forced command, or a ~/.bashrc, ~/.zshenv or ~/.cshrc that exits or reads all input"
            )
        return Unreachable(cause + self._said(), fix)


def _show(text: str) -> None:
    if text:
        print(text, end="", file=sys.stderr, flush=True)
