"""Downloads on the site's Python, where only the standard library can be counted on."""

import http.client
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import List, Optional

from hpcflow.worker.format import records

_PAUSES_SECONDS = (1, 4, 10)
_PASSING = (408, 429, 500, 502, 503, 504)


class Failed(OSError):
    def __init__(self, reason: str, status: Optional[int] = None, may_pass: bool = False) -> None:
        super().__init__(reason)
        self.status, self.may_pass = status, may_pass


def download(url: str, path: Path, limit_bytes: int, silence_seconds: float, token: str = "") -> None:
    """Raises Failed. It tries again if the server is busy or breaks off, and not if there is no way to it."""
    for pause in _PAUSES_SECONDS:
        try:
            return _once(url, path, limit_bytes, silence_seconds, token)
        except Failed as failure:
            if not failure.may_pass:
                raise
        time.sleep(pause)
    return _once(url, path, limit_bytes, silence_seconds, token)


def _once(url: str, path: Path, limit_bytes: int, silence_seconds: float, token: str) -> None:
    """In a thread, because a socket's timeout does not cover a name look-up that hangs."""
    heard, answered = [time.monotonic()], threading.Event()
    failures: List[Failed] = []

    def fetch() -> None:
        try:
            request = urllib.request.Request(url)
            if token:  # Large files are redirected to other hosts, which must not get it.
                request.add_unredirected_header("Authorization", f"Bearer {token}")
            with urllib.request.urlopen(request) as response, records.replacing(path) as file:
                answered.set()
                for block in iter(lambda: response.read1(2**16), b""):
                    heard[0] = time.monotonic()
                    file.write(block)
                    if file.tell() > limit_bytes:
                        raise Failed(f"it is larger than the limit of {limit_bytes // 2**20} MiB")
                if response.length:
                    raise Failed(f"the download was interrupted after {file.tell():,} bytes", may_pass=True)
        except Failed as failure:
            failures.append(failure)
        except urllib.error.HTTPError as failure:
            failures.append(Failed(f"{failure.code} {failure.reason}", failure.code, failure.code in _PASSING))
        except (OSError, ValueError, http.client.HTTPException) as failure:
            broke_off = isinstance(failure, (ConnectionResetError, http.client.IncompleteRead))
            failures.append(Failed(str(getattr(failure, "reason", failure)), may_pass=broke_off))

    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(0.1)
        if time.monotonic() - heard[0] > silence_seconds:
            raise Failed(f"no answer in {silence_seconds:g} seconds", may_pass=answered.is_set())
    if failures:
        raise failures[0]
