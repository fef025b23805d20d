"""Reads workers' output while it grows."""

import re
from pathlib import Path

_BLOCK_BYTES = 2**20


class Tail:
    def __init__(self) -> None:
        self._offsets: dict[Path, int] = {}

    def new_lines(self, path: Path, to_the_end: bool = False) -> str:
        """Up to a block of what has been added since the last call. Half a line waits, unless `to_the_end`."""
        offset = self._offsets.get(path, 0)
        try:
            with path.open("rb") as file:
                file.seek(offset)
                block = file.read(_BLOCK_BYTES)
        except OSError:
            return ""
        lines = block[: block.rfind(b"\n") + 1]
        if not lines and (to_the_end or len(block) == _BLOCK_BYTES):
            lines = block
        self._offsets[path] = offset + len(lines)
        return lines.decode(errors="replace")

    def skip_to_last(self, path: Path, size_bytes: int) -> int:
        """Leaves at most that much to read, and returns how many bytes it has skipped."""
        offset = self._offsets.get(path, 0)
        self._offsets[path] = max(offset, (path.stat().st_size if path.is_file() else 0) - size_bytes)
        return self._offsets[path] - offset


def as_last_drawn(text: str) -> str:
    """Each line as a terminal would leave it: a progress bar only in its last state, and without colours."""
    plain = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text)
    return "\n".join(line.rstrip("\r").rpartition("\r")[2].rpartition("\b")[2] for line in plain.split("\n"))
