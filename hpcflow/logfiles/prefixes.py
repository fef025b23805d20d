"""What launchers and loggers put before a line."""

import re

_PIECES = (
    r"[ \t|>]",
    r"\[[^\]\n]*\](?:<std...>)?:?",  # [1,0]<stderr>: and [rank0]: and [a time stamp]
    r"\([^()\n]*pid=[^()\n]*\)",  # Ray
    r"\d+[:/.-][\d:.,/TZ+-]*[ \t]",  # srun --label, and time stamps
    r"[a-z][\w.-]*\d: ",  # a host, from pdsh
    r"hpcflow: worker \d+ failed: ",  # our own supervisor
    r"(?:INFO|ERROR|CRITICAL|E|-) ",  # a logger's level, and pytest
)
PREFIX = f"(?:{'|'.join(_PIECES)})*"  # for RE2 and re alike
_PREFIX = re.compile(PREFIX)
# From srun --label and our own supervisor; then, even behind a time stamp, from mpirun, horovodrun and torchrun.
_LABEL = re.compile(
    r" *(\d+):(?: |$)|hpcflow: worker (\d+) failed: |\[(?:\d+,)?(\d+)\]: "
    r"|.{0,60}?\[(?:rank(\d+)\]:|(?:\d+,)?(\d+)\]<std...>:)"
)


def worker_of(line: str) -> int | None:
    label = _LABEL.match(line)
    return int(next(filter(None, label.groups()))[:9]) if label else None


def without_prefix(line: str) -> str:
    label = _LABEL.match(line)
    return _PREFIX.sub("", line[label.end() if label else 0 :], count=1)
