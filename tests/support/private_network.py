"""A network namespace for this thread and all that it starts, with an interface that is not the loopback one."""

import contextlib
import ctypes
import shutil
import subprocess

import pytest

INTERFACE = "inner0"
_CLONE_NEWNET = 0x40000000
_SETUP = f"""
link set lo up
link add {INTERFACE} type veth peer name inner1
address add 10.0.0.1/24 dev {INTERFACE}
link set inner1 up
link set {INTERFACE} up
"""


@contextlib.contextmanager
def private_network():
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as before:
        if not shutil.which("ip") or libc.unshare(_CLONE_NEWNET):
            pytest.skip("needs iproute2, and the right to make a network namespace")
        try:
            subprocess.run(["ip", "-batch", "-"], input=_SETUP, text=True, check=True)
            yield
        finally:
            assert libc.setns(before.fileno(), _CLONE_NEWNET) == 0
