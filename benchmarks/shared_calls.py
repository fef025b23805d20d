"""Counts the calls that a sandbox's nodes make to the shared file system, with strace on every daemon and job."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from hpcflow.places.transports.here import cache_folder
from hpcflow.sandbox import hosts
from hpcflow.sandbox.cluster import sandbox

# Every call that takes a path, and every call on an open file. Slurm's and MPI's waiting is left out, to save time.
_TRACED = "%file,%fstat,%fstatfs,read,pread64,readv,write,pwrite64,writev,lseek,ioctl,fcntl,flock,mmap,getdents64,close"
_TRACED += ",fsync,fdatasync,ftruncate,fchmod,fchown,fchdir,fallocate,sendfile,copy_file_range"
_LINE = re.compile(r"(\d+) +([\d.]+) (\w+)\((.*)")
_ON_A_FILE = re.compile(r"(?:.*?, )??\d+<(/[^>]*)>")
_BY_NAME = re.compile(r'(?:(AT_FDCWD|\d+)(?:<([^>]*)>)?, )?"([^"]*)"')
_OPENED = re.compile(r"= \d+<(/[^>]*)>$")


class Call(NamedTuple):
    time: float
    name: str
    path: str


@dataclass(frozen=True)
class Traced:
    variables: dict[str, str]
    log: Path
    shared: tuple[str, ...]

    def calls(self, since: float) -> Iterator[Call]:
        """Those to the shared file system. A relative path whose folder is not known counts too."""
        folders: dict[str, str] = {}
        with self.log.open(errors="replace") as lines:
            for match in filter(None, map(_LINE.match, lines)):
                process, time, name, rest = match.groups()
                if float(time) < since:
                    continue
                paths = _OPENED.findall(rest)  # A link on a node's disk may lead there.
                if named := _BY_NAME.match(rest):
                    if named[1] == "AT_FDCWD" and named[2]:
                        folders[process] = named[2]
                    is_given = name not in ("read", "pread64", "write", "pwrite64", "getcwd")
                    base = named[2] or folders.get(process, self.shared[0])
                    paths.insert(0, os.path.join(base, named[3]) if is_given else named[2] or "")
                elif on_a_file := _ON_A_FILE.match(rest):
                    paths.append(on_a_file[1])
                if path := next((one for one in paths if f"{one}/".startswith(self.shared)), None):
                    yield Call(float(time), name, path)


@contextlib.contextmanager
def traced_cluster(nodes: int, trains: bool = True) -> Iterator[Traced]:
    """Separate hosts with empty disks. They share this folder, the home folder, the cache and hpcflow itself."""
    if obstacle := hosts.obstacle():
        raise SystemExit(f"this needs separate hosts, and {obstacle}")
    shared = tuple(
        f"{path.resolve()}/" for path in (Path.cwd(), Path.home(), cache_folder(), Path(__file__).parents[1])
    )
    with tempfile.NamedTemporaryFile() as log:
        tracing = ("strace", "-f", "--seccomp-bpf", "-qq", "-y", "-ttt", "-s", "0", "-e", _TRACED, "-o", log.name)
        with (
            mock.patch.object(hosts, "UNSHARE", (*tracing, *hosts.UNSHARE)),
            sandbox("ascend", nodes_per_type=nodes, trains=trains, separate_hosts=True) as variables,
        ):
            # Under strace, and with more ranks than cores, a start takes minutes.
            yield Traced(
                variables | {"HPCFLOW_START_SECONDS": "900", "HPCFLOW_ACCOUNT": "PAS1234"}, Path(log.name), shared
            )
