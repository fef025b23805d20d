"""Downloads on the site's Python, where only the standard library can be counted on."""

import http.client
import threading
import time
import urllib.request
from pathlib import Path
from typing import Dict

from hpcflow.worker.format import records


def download(url: str, path: Path, limit_bytes: int, silence_seconds: int) -> None:
    """Raises OSError. In a thread, because a socket's timeout does not cover a name look-up that hangs."""
    heard = [time.monotonic()]
    outcome: Dict[str, str] = {}

    def fetch() -> None:
        try:
            with urllib.request.urlopen(url) as response, records.replacing(path) as file:
                for block in iter(lambda: response.read(8192), b""):
                    heard[0] = time.monotonic()
                    file.write(block)
                    if file.tell() > limit_bytes:
                        raise OSError(f"it is larger than the limit of {limit_bytes // 2**20} MiB")
        except (OSError, ValueError, http.client.HTTPException) as failure:
            outcome["failure"] = str(getattr(failure, "reason", failure))

    thread = threading.Thread(target=fetch, daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(0.1)
        if time.monotonic() - heard[0] > silence_seconds:
            raise OSError(f"no answer in {silence_seconds} seconds")
    if outcome:
        raise OSError(outcome["failure"])
