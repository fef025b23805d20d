"""On PYTHONPATH, this ends any Python that looks up or connects to a host that is not this one."""

import os
import sys


def _guard(event, arguments):
    host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0] if event == "socket.connect" else None
    if isinstance(host, str) and host not in ("127.0.0.1", "localhost", "::1"):
        print(f"not loopback: {host}", file=sys.stderr, flush=True)
        os._exit(99)


sys.addaudithook(_guard)
