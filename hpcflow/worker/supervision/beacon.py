"""Sends one byte of flags to a few followers: once a second, and whenever it changes. No call here ever waits."""

import contextlib
import os
import socket
import time
from typing import Any, Dict, List, Optional, Tuple

_BEAT_SECONDS, _SILENCE_SECONDS = 1.0, 3.0
_MOST_CALLERS = 32  # that have not said who they are


class Beacon:
    """With a `host`, its port is open until the `expected` followers have come. Without, only this node can call."""

    def __init__(self, host: Optional[str], expected: int) -> None:
        self._name, self._expected = os.urandom(16).hex().encode(), expected
        self._listener = socket.socket(socket.AF_INET if host else socket.AF_UNIX)
        self._listener.bind((host, 0) if host else b"\0hpcflow-" + self._name)
        self._listener.listen(_MOST_CALLERS)
        self._listener.setblocking(False)
        #: What a `Follower` needs.
        self.address: Dict[str, Any] = {
            "at": self._listener.getsockname() if host else None,
            "name": self._name.decode(),
        }
        self.followers: List[socket.socket] = []
        self._callers: List[socket.socket] = []
        self._sent: Tuple[int, float] = (0, -float("inf"))

    def send(self, flags: int) -> None:
        if self._admit() or flags != self._sent[0] or time.monotonic() - self._sent[1] >= _BEAT_SECONDS:
            self._sent = (flags, time.monotonic())
            for follower in list(self.followers):
                try:
                    follower.send(bytes([flags]))
                except BlockingIOError:  # It is not reading. Each later byte repeats these flags.
                    pass
                except OSError:
                    self.followers.remove(follower)
                    follower.close()

    def _admit(self) -> bool:
        before = len(self.followers)
        with contextlib.suppress(OSError):
            for _ in range(_MOST_CALLERS):
                self._callers.append(self._listener.accept()[0])
        callers, self._callers = self._callers, []
        for caller in reversed(callers):
            caller.setblocking(False)
            greeting = _received(caller)
            if greeting == self._name:
                self.followers.append(caller)
            elif greeting is None and len(self._callers) < _MOST_CALLERS:
                self._callers.insert(0, caller)
            else:  # A port scanner, or another job's worker.
                caller.close()
        if len(self.followers) >= self._expected:
            self._listener.close()
        return len(self.followers) > before

    def close(self) -> None:
        for one in (self._listener, *self._callers, *self.followers):
            one.close()


class Follower:
    def __init__(self) -> None:
        self.flags = 0
        self.failure = "no answer"
        self.heard_at: Optional[float] = None
        self._socket: Optional[socket.socket] = None
        self._greeting = b""

    @property
    def informed(self) -> bool:
        """False before it is connected, and once the beacon's process has ended or hangs."""
        return bool(self._socket and self.heard_at and time.monotonic() - self.heard_at < _SILENCE_SECONDS)

    def connect(self, address: Dict[str, Any]) -> None:
        self._greeting = address["name"].encode()
        try:
            self._socket = socket.socket(socket.AF_INET if address["at"] else socket.AF_UNIX)
            self._socket.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                self._socket.connect(tuple(address["at"]) if address["at"] else b"\0hpcflow-" + self._greeting)
        except OSError as failure:
            self._give_up(failure)

    def listen(self) -> None:
        opened = self._socket
        try:
            if opened and self._greeting:
                self._greeting = self._greeting[opened.send(self._greeting, socket.MSG_NOSIGNAL) :]
            while opened:
                flags = opened.recv(4096)
                if not flags:
                    raise ConnectionError("the connection was closed")
                self.flags, self.heard_at = flags[-1], time.monotonic()
        except BlockingIOError:
            pass
        except OSError as failure:
            self._give_up(failure)

    def _give_up(self, failure: OSError) -> None:
        opened, self._socket, self.failure = self._socket, None, failure.strerror or str(failure)
        if opened:
            opened.close()


def _received(caller: socket.socket) -> Optional[bytes]:
    """None if nothing has come yet."""
    try:
        return caller.recv(64)
    except OSError as failure:
        return None if isinstance(failure, BlockingIOError) else b""
