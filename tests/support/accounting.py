"""A real slurmdbd and MariaDB on loopback, for a sandbox to report to."""

import contextlib
import getpass
import os
import socket
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from hpcflow.sandbox import machine, slurm_config
from support import eventually


@contextlib.contextmanager
def slurmdbd():
    """Yields the lines for slurm.conf."""
    if not all(map(machine.program, ("slurmdbd", "mariadbd", "my_print_defaults", "munged"))):
        pytest.skip("needs Debian's slurmdbd, mariadb-server-core and mariadb-client-core")
    user, (database_port, port) = getpass.getuser(), machine.free_ports(2)
    with tempfile.TemporaryDirectory(dir="/tmp") as name, contextlib.ExitStack() as daemons:
        folder = Path(name)

        def start(program, *words, until):
            log = daemons.enter_context((folder / f"{program}.out").open("w"))
            variables = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
            process = subprocess.Popen([machine.program(program), *words], stdout=log, stderr=log, env=variables)
            daemons.callback(process.wait)
            daemons.callback(process.kill)
            eventually(lambda: until() or process.poll() is not None)
            assert process.poll() is None, Path(log.name).read_text()

        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(1024))
        files = [f"--{kind}-file={folder / kind}" for kind in ("key", "pid", "log", "seed")]
        munge = folder / "munge"
        start("munged", "-F", "--force", "--origin=127.0.0.1", f"--socket={munge}", *files, until=munge.exists)

        database = ["--no-defaults", f"--user={user}", f"--datadir={folder / 'data'}"]
        subprocess.run([machine.program("mariadb-install-db"), *database, "--force"], check=True, capture_output=True)
        where = ["--bind-address=127.0.0.1", f"--port={database_port}", f"--socket={folder / 'sql'}"]
        start("mariadbd", *database, *where, "--skip-grant-tables", until=lambda: _listens(database_port))

        (folder / "slurmdbd.conf").touch(0o600)
        (folder / "slurmdbd.conf").write_text(
            f"AuthType=auth/munge\nAuthInfo=socket={munge}\nDbdHost=localhost\nDbdAddr=127.0.0.1\nDbdPort={port}\n"
            f"CommunicationParameters=NoInAddrAny\nSlurmUser={user}\nPidFile={folder / 'dbd.pid'}\n"
            f"StorageType=accounting_storage/mysql\nStorageHost=127.0.0.1\nStoragePort={database_port}\nStorageUser=root\n"
        )
        start("slurmdbd", "-D", until=lambda: _listens(port))
        yield [
            "AccountingStorageType=accounting_storage/slurmdbd",
            f"AccountingStorageHost={machine.loopback_address()}",
            f"AccountingStoragePort={port}",
            f"AccountingStoragePass={munge}",
            "AccountingStorageTRES=gres/gpu",
        ]


@contextlib.contextmanager
def accounted(*settings):
    """The next sandbox to start has accounting, and these lines in its slurm.conf."""
    write = slurm_config.write

    def with_accounting(folder, *more):
        patch.stop()
        write(folder, *more)
        with (folder / "slurm.conf").open("a") as file:
            file.write("\n".join([*lines, *settings, ""]))

    with slurmdbd() as lines:
        patch = mock.patch.object(slurm_config, "write", with_accounting)
        patch.start()
        try:
            yield
        finally:
            patch.stop()


def _listens(port):
    for address in {"127.0.0.1", machine.loopback_address()}:
        with contextlib.suppress(OSError), socket.create_connection((address, port)):
            return True
    return False
