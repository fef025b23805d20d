"""OVHcloud's object storage, through ovhai. Each area is a container."""

import functools
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from hpcflow.findings import HpcflowError, Unanswered
from hpcflow.places import returns
from hpcflow.places.provider import LOG, Store, Unavailable, patiently
from hpcflow.places.returns import Need
from hpcflow.places.schedulers import ovhai
from hpcflow.sites.schema import Cloud

_FILES_IN_A_CALL, _BYTES_IN_A_CALL = 500, 2**30
_DIGEST, _RECEIPT = r"\b[0-9a-f]{64}\b", r"\bupload-[0-9a-f]{32}\b"
# In a row of the listing, a date and a size come before the name. Of a name with blanks, this is the first word.
_NAME = r"(?m)^.*?(?<!\S)([A-Za-z_]\S*[/.]\S*)"


def container(cloud: Cloud, area: str) -> str:
    return f"{cloud.bucket}-{area.replace('/', '-')}@{cloud.region}"


def listing(name: str) -> str | None:
    """None if there is no such container."""
    try:
        return ovhai.once("bucket", "object", "list", name, seconds=None)
    except ovhai.Refused as refusal:
        if refusal.status != 404:
            raise
        return None


class Storage:
    def __init__(self, cloud: Cloud) -> None:
        ovhai.check_installed()
        self._container = functools.partial(container, cloud)

    def _listing(self, area: str) -> str:
        return patiently(lambda: listing(self._container(area))) or ""

    def stored(self, area: str) -> set[str]:
        return set(re.findall(_DIGEST, self._listing(area)))

    def has_never_changed(self, area: str) -> bool:
        """Whether all of a data area came in one upload. Only then can a copy in the cache not lack a file."""
        text = self._listing(area)
        return re.findall(_RECEIPT, text) == [_receipt(re.findall(_DIGEST, text))]

    def upload(self, area: str, files: dict[str, Path]) -> None:
        is_data = area.startswith("data/")
        for names in _batches(files):
            with tempfile.TemporaryDirectory() as folder:  # An object is named by the path that it is given as.
                for name in names:
                    _place(files[name], Path(folder, name))
                # Data may be too much to list again, and the job says if any is missing.
                patiently(functools.partial(self._send, area, names, folder, check=not is_data))
        if is_data and files:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, receipt := _receipt(files)).write_text(f"{len(files)} files\n")
                patiently(lambda: self._send(area, [receipt], folder, check=False))

    def _send(self, area: str, names: list[str], folder: str, check: bool) -> None:
        name = self._container(area)
        ovhai.once("bucket", "object", "upload", name, *names, cwd=folder, seconds=None)
        if check:
            there = set((listing(name) or "").split())
            if missing := [one for one in names if one.split()[0] not in there]:
                raise Unavailable(f"{missing[0]} was uploaded, but {name} does not list it")

    def download(self, area: str, need: Need, versions: dict[str, str], store: Store) -> dict[str, str]:
        with tempfile.TemporaryDirectory() as folder:
            patiently(lambda: self._receive(self._container(area), need, folder))
            for name in _files_in(folder):
                with Path(folder, name).open("rb") as file:
                    store(name, file)
        return {}

    def _receive(self, name: str, need: Need, folder: str) -> None:
        """Files that did not arrive must not be taken for files that the job did not write."""
        if (text := listing(name)) is None:
            fix = "use the login that started the run; if the container was deleted, start a new run"
            raise Unanswered("cloud", f"OVHcloud has no container {name} under this login; {fix}")
        if not (names := re.findall(_NAME, text)):  # It has a plan.json at least.
            raise Unavailable(f"OVHcloud listed nothing in {name}")
        small = re.compile(returns.pattern(min(need, Need.CAUSE)))
        exact = [
            one for one in names if small.fullmatch(one) and ("/" in one or not one.endswith(".out") or one == LOG)
        ]
        starts = returns.starts(need, LOG) if need >= Need.RESULTS else []  # ovhai picks only by a name's start.
        starts = [start for start in starts if any(one.startswith(start) for one in names)]
        download = functools.partial(ovhai.once, "bucket", "object", "download", name, cwd=folder)
        for start in starts:
            download(*(["--prefix", start] if start else []), seconds=None)
        if exact and not starts:
            download(*exact, seconds=ovhai.ANSWER_SECONDS if need == Need.STATE else None)
        here = _files_in(folder)
        missing = [start for start in starts if not any(one.startswith(start) for one in here)]
        if missing := missing + sorted(set(exact) - set(here)):
            raise Unavailable(f"{missing[0] or 'the data'} did not arrive from {name}")


def _files_in(folder: str) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def _receipt(digests: Iterable[str]) -> str:
    return f"upload-{hashlib.sha256(' '.join(sorted(digests)).encode()).hexdigest()[:32]}"


def _batches(files: dict[str, Path]) -> Iterator[list[str]]:
    """Each fits a command line, and the temporary folder if it has to be copied there."""
    names, size_bytes = list[str](), 0
    for name, path in files.items():
        names.append(name)
        size_bytes += path.stat().st_size
        if len(names) == _FILES_IN_A_CALL or size_bytes >= _BYTES_IN_A_CALL:
            yield names
            names, size_bytes = [], 0
    if names:
        yield names


def _place(source: Path, target: Path) -> None:
    """As a plain file, since nothing says that ovhai follows a symbolic link."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source.resolve(), target)
        except OSError:  # It is on another file system, or is somebody else's.
            shutil.copyfile(source, target)
    except OSError as failure:
        message = f"{source} could not be copied to {tempfile.gettempdir()} for its upload: {failure.strerror}"
        raise HpcflowError(
            "cloud", message, "set TMPDIR to a folder with free space, if possible on the same disk as the data"
        ) from None
