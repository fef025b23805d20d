"""Where a project's copy and its original are, seen from the job."""

import os
from pathlib import Path
from typing import Any, Dict, List, Optional

from hpcflow.worker.format import folders, manifest


class Layout:
    def __init__(self, run: Path) -> None:
        self.run, self.code = run, (run / manifest.CODE).resolve()
        self.record = manifest.read(run)
        self.files: List[str] = self.record.get("files", [])
        self.submitted_from = folders.submitted_from(run).resolve()
        #: The job was started in its own folder, as it is on another machine.
        self.is_adrift = self.submitted_from in (run.resolve(), self.code.parent)
        self.live = None if self.is_adrift else self._original()

    def _original(self) -> Optional[Path]:
        """A folder that was rendered in one place may have been submitted from another."""
        root = Path(os.path.normpath(str(self.submitted_from / self.record.get("root", "."))))
        return root if any(os.path.exists(str(root / name)) for name in self.files[:20]) else None

    def for_hooks(self, seen: Optional[Path]) -> Dict[str, Any]:
        """All that each Python of the job needs. `seen` is the project's root, as relative paths lead to it."""
        own = [str(self.code / folder) for folder in self.record.get("package_folders", [])]
        # A package that the project declares goes before any installed copy of it. Other folders must hide nothing.
        first, last = (own, []) if self.record.get("name") else ([], own)
        return {
            "code": str(self.code),
            "live": self.live and str(self.live),
            "seen": str(seen or self.live or self.code),
            "inside": self.record.get("inside"),
            "import_first": first,
            "import_last": [*last, str(self.code)] if self.record else [],
        }
