"""A run folder or sweep whose job runs elsewhere, and whose files are fetched from there."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from hpcflow.runs.folder import RunFolder, read_json
from hpcflow.worker.format import records

RECORD = "remote.json"


@dataclass(frozen=True)
class Mirror:
    path: Path  # of the sweep, for a point

    def __getitem__(self, key: str) -> Any:
        return self._record().get(key)

    def _record(self) -> dict[str, Any]:
        return read_json(self.path / RECORD) or {}

    def update(self, **changes: Any) -> None:
        records.write_json(self.path / RECORD, self._record() | changes)

    def ending_of(self, job_id: str) -> str | None:
        """How a job ended, once that is known. Then its scheduler need not be asked again."""
        ending = (self["ended"] or {}).get(job_id)
        return None if ending is None or self["reply_awaited"] else str(ending)

    def store(self, name: str, content: IO[bytes], allowed: str) -> Path | None:
        """Keep a fetched file if the pattern allows it. Nothing else that comes from there may replace a file here."""
        path = PurePosixPath(name)
        if ".." in path.parts or not re.fullmatch(allowed, str(path), re.DOTALL):
            return None
        target = self.path / path
        target.parent.mkdir(parents=True, exist_ok=True)
        with records.replacing(target) as file:
            shutil.copyfileobj(content, file)
        return target


def mirror_of(folder: RunFolder) -> Mirror | None:
    return Mirror(folder.top) if (folder.top / RECORD).is_file() else None
