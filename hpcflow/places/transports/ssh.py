"""Through a login host: the folder is copied there, and what the job writes is fetched back."""

import logging
import os
import re
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import IO

from hpcflow.bash import quoting
from hpcflow.bash.templates import piece
from hpcflow.findings import HpcflowError, InputError
from hpcflow.places import returns
from hpcflow.places.returns import Need
from hpcflow.places.submission import Submission
from hpcflow.places.transports import connection
from hpcflow.places.transports.connection import Connection, FolderAway
from hpcflow.places.transports.copy import Copy, States
from hpcflow.runs.folder import DEFAULT_PARENT, PLANNED, RunFolder, read_json
from hpcflow.runs.mirror import Mirror
from hpcflow.worker.format import manifest, records

_CLOCKS_APART_SECONDS = 120  # A file server's and the login node's. The last fetch takes everything.
_RECEIPT = "submitted.json"  # It is written there, in case the reply to a submission is lost.


def send_through(top: Path, destination: str) -> None:
    """Mark a run folder or sweep as one for `HOST[:FOLDER]`."""
    host, _, parent = destination.partition(":")
    connection.remember(host)
    mirror = Mirror(top)
    if mirror["host"] is None:
        name = re.sub(r"[^\w.-]", "-", top.name, flags=re.ASCII)[:60].lstrip("-.")
        # Another folder of this name may have gone there before.
        folder = f"{parent.removeprefix('~/').rstrip('/') or DEFAULT_PARENT}/{name}-{secrets.token_hex(3)}"
        mirror.update(host=host, folder=folder, unreported=True)
    elif mirror["host"] != host:
        raise InputError("ssh", f"this run was already sent to {mirror['host']}", "leave out --ssh, or start a new run")


def login_for(folder: RunFolder) -> tuple[Mirror, Connection, str]:
    mirror = Mirror(folder.top)
    if not re.fullmatch(r"/?\w[\w./+-]*", str(mirror["folder"]), re.ASCII):
        raise InputError("run", f"{mirror.path / 'remote.json'} is damaged", "copy the run folder again")
    return mirror, Connection(str(mirror["host"])), str(mirror["folder"])


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, int(path.stat().st_mtime)) if path.is_file() else None


class Ssh(Copy):
    most = Need.RESULTS

    def push(self, submission: Submission) -> None:
        mirror, login, there = login_for(submission.runs[0])
        top = mirror.path
        paths = [path for name in (*PLANNED, "sweep.json") for path in (*top.glob(name), *top.glob(f"point_*/{name}"))]
        if not mirror["uploaded"]:
            logging.getLogger("hpcflow").info("Copying the run to %s:%s", login.host, there)
            links = [path for path in top.glob("point_*/*") if path.is_symlink()]
            paths = [*top.glob("runtime"), *(path for name in manifest.ALL for path in top.glob(name)), *links, *paths]
        elif mirror["renewed"]:
            paths.insert(0, top / "runtime")
        try:
            login.upload(top, [str(path.relative_to(top)) for path in paths], there, is_new=not mirror["uploaded"])
        except FolderAway:
            if mirror["reply_awaited"] is not None or not mirror["uploaded"]:
                raise
            mirror.update(uploaded=False)  # No job has been asked for there, so nothing is lost with it.
            self.push(submission)
        mirror.update(uploaded=True, renewed=False)

    def bring(self, folder: RunFolder, is_wanted: Callable[[str], bool]) -> list[Path]:
        """A file that has the same size and time here is not sent again."""
        if not Mirror(folder.top)["uploaded"]:
            return []
        mirror, login, there = login_for(folder)
        listing = login.script(piece("ssh/list.sh.j2"), run=there)
        rows = [line.split(" ", 2) for line in listing.stdout.split("\0") if line.count(" ") >= 2]
        stamps = {
            name: (int(size), int(time)) for size, time, path in rows if is_wanted(name := path.removeprefix("./"))
        }
        missing = {name for name, stamp in stamps.items() if _stamp(mirror.path / name) != stamp}

        def store(name: str, content: IO[bytes]) -> None:
            if name in missing and (path := mirror.store(name, content, ".*")):
                os.utime(path, (stamps[name][1],) * 2)
                missing.remove(name)

        if missing:
            packing = "tar --null --files-from=- --hard-dereference --ignore-failed-read -cf - | gzip -1"
            login.download(f"echo\nprintf '%s\\0' {quoting.words(sorted(missing))} | {packing}", store, there)
        if missing:
            message = f"{len(missing):,} file(s) did not arrive, such as {min(missing)}"
            raise HpcflowError("ssh", message, "repeat the command, which fetches only the missing files")
        return sorted(mirror.path / name for name in stamps)

    def is_done(self, folder: RunFolder) -> bool:
        attempt = folder.latest()[1]
        return bool(attempt and not attempt.requeued and records.last_lines(attempt.path / "exit_code", 1) == "0")

    def doubts(self, folder: RunFolder) -> bool:
        """The first release took an empty reply for the end."""
        attempt = folder.latest()[1]
        return not (attempt and attempt.ended and not attempt.requeued)

    def fetch(self, states: States, need: Need, last: bool) -> None:
        first = next(iter(states))
        if not Mirror(first.top)["uploaded"]:
            return
        mirror, login, there = login_for(first)
        wanted = returns.pattern(need, _RECEIPT)

        receipts: list[Path] = []

        def store(name: str, content: IO[bytes]) -> None:
            if (path := mirror.store(name, content, wanted)) and path.name == _RECEIPT:
                receipts.append(path)

        times = mirror["fetched_at"] or {}  # by need, on that machine's clock
        whole = last or mirror["reply_awaited"] or not isinstance(times.get(need.name), int)
        since = 0 if whole else times[need.name] - _CLOCKS_APART_SECONDS
        # Half of a job's records would tell another story than all of them.
        now = login.download(piece("ssh/fetch.sh.j2", since=since, pattern=rf"\./{wanted}"), store, there, mirror.path)
        if sum(_take_up(path, mirror) for path in receipts):
            mirror.update(reply_awaited=False)
        covered = [level.name for level in Need if level <= need]
        mirror.update(fetched_at=times | dict.fromkeys(covered, int(now) if now.isdecimal() else None))


def _take_up(path: Path, mirror: Mirror) -> bool:
    """Whether the receipt told of a new job. On a full disk, that of an earlier one is not replaced."""
    receipt, run = read_json(path) or {}, RunFolder(path.parent)
    job_id = str(receipt.get("job_id") or "")
    if job_id in ("", run.submission().get("job_id"), *(mirror["ended"] or {})):
        return False
    cluster = {"cluster": receipt["cluster"]} if receipt.get("cluster") else {}
    run.record_submission(job_id, receipt.get("attempts_before", 0), via="ssh", **cluster)
    return True
