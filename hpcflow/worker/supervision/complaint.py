"""The one line of a failed rank's log that is given as its cause."""

import re
from pathlib import Path
from typing import Optional

from hpcflow.worker.format import records

_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(Error|Exception|Exit|Interrupt|Timeout)\b(:|$)")


def last_complaint(log: Path) -> Optional[str]:
    """Of an exception that spans several lines, the first."""
    lines = records.last_lines(log, 400).splitlines()
    frames = [place for place, line in enumerate(lines) if line.startswith('  File "')]
    after = [line for line in lines[frames[-1] + 1 if frames else -20 :] if not line[0].isspace()]
    own = [line for line in after if line.startswith("error: ")][-1:]
    named = [line for line in after if _EXCEPTION.match(line)][:1] if frames else []
    return next((line[:500] for line in [*own, *named, *after[-1:]]), None)
