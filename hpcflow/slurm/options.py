"""sbatch's options, and the values that it takes for them."""

import re
from dataclasses import dataclass
from typing import Literal

# A name, then = if it needs a value or ? if it may have one, then :LETTER. From Slurm 22.05.
_OPTIONS = """
account=:A acctg-freq= array=:a batch= bb= bbf= begin=:b chdir=:D cluster= cluster-constraint= clusters=:M comment=
constraint=:C container= context= contiguous core-spec=:S cores-per-socket= cpu-freq= cpus-per-gpu= cpus-per-task=:c
deadline= delay-boot= dependency=:d distribution=:m error=:e exclude=:x exclusive? export= export-file=
extra-node-info=:B get-user-env? gid= gpu-bind= gpu-freq= gpus=:G gpus-per-node= gpus-per-socket= gpus-per-task= gres=
gres-flags= help:h hint= hold:H ignore-pbs input=:i job-name=:J kill-on-invalid-dep= licenses=:L mail-type= mail-user=
mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mincpus= network= nice? no-kill?:k no-requeue nodefile=:F
nodelist=:w nodes=:N ntasks=:n ntasks-per-core= ntasks-per-gpu= ntasks-per-node= ntasks-per-socket= ntasks-per-tres=
open-mode= output=:o overcommit:O oversubscribe:s parsable partition=:p power= prefer= priority= profile= propagate?
qos=:q quiet:Q reboot requeue reservation= signal= sockets-per-node= spread-job switches= tasks-per-node= test-only
thread-spec= threads-per-core= time=:t time-min= tmp= uid= usage use-min-nodes verbose:v version:V wait:W
wait-all-nodes= wckey= wrap=
"""
# Added since, up to 26.05.
_NEWER = """
consolidate-segments container-id= external extra= mem-update= oom-kill-step? resources= resv-ports? runtime= segment=
spread-segments stepmgr tres-bind= tres-per-task=
"""
TIMES = ("time", "time-min")
MEMORIES = ("mem", "mem-per-cpu", "mem-per-gpu")
SIZES = (*MEMORIES, "tmp")


@dataclass(frozen=True)
class Option:
    name: str
    value: Literal["none", "required", "optional"]
    letter: str | None = None
    newer: bool = False


def _table(text: str, newer: bool) -> dict[str, Option]:
    kinds: dict[str, Literal["none", "required", "optional"]] = {"": "none", "=": "required", "?": "optional"}
    rows = re.findall(r"([a-z-]+)([=?]?)(?::(\w))?", text)
    return {name: Option(name, kinds[mark], letter or None, newer) for name, mark, letter in rows}


BY_NAME = _table(_OPTIONS, False) | _table(_NEWER, True)
BY_LETTER = {option.letter: option for option in BY_NAME.values() if option.letter}


def named(typed: str) -> list[Option]:
    """sbatch takes any start of a name that fits only one option."""
    if typed in BY_NAME:
        return [BY_NAME[typed]]
    fitting = [option for name, option in BY_NAME.items() if typed and name.startswith(typed)]
    return [option for option in fitting if not option.newer] or fitting


def minutes(text: str) -> float | None:
    """None if sbatch refuses it. No limit is infinity."""
    if text.upper() in ("-1", "INFINITE", "UNLIMITED"):
        return float("inf")
    numbers, colons = [int(digits[:18]) for digits in re.findall(r"[0-9]+", text)], text.count(":")
    if not (numbers and re.fullmatch(r"[0-9]*-?[0-9]*(:[0-9]*){0,2}", text)):
        return None
    if colons and len(numbers) < colons + 1 + ("-" in text):
        return None
    units = (1440, 60, 1, 1 / 60) if "-" in text else (60, 1, 1 / 60) if colons == 2 else (1, 1 / 60)
    return sum(number * unit for number, unit in zip(numbers, units, strict=False)) or float("inf")


def mebibytes(text: str) -> float | None:
    """None if sbatch refuses it."""
    match = re.fullmatch(r"(?i)\s*(?:\+?([0-9]{1,18})|-0+)(?:([KMGT])B?)?", text, re.ASCII)
    return int(match[1] or 0) * 1024.0 ** ("KMGT".index((match[2] or "M").upper()) - 1) if match else None


_POSITIVE = r"\s*\+?0*[1-9][0-9]{0,8}", "a whole number from 1"
_EVENTS = "NONE|BEGIN|END|FAIL|REQUEUE|ALL|INVALID_DEPEND|STAGE_OUT|ARRAY_TASKS|TIME_LIMIT(?:_[589]0)?"
_GPUS = r"(?:[^:,=\s]+:)?[0-9]+(?:,(?:[^:,=\s]+:)?[0-9]+)*|[A-Za-z][^:,=\s]*", "a number, or TYPE:NUMBER"
_LAYOUTS = r"(?:\*|block|f?cyclic|arbitrary|hostfile|(?:no)?pack)"
#: Each with what it should be, and a word that stands for such a value.
FORMS: dict[str, tuple[str, str, str]] = {
    **dict.fromkeys(("ntasks", "cpus-per-task", "cpus-per-gpu", "mincpus", "tasks-per-node"), (*_POSITIVE, "NUMBER")),
    **{f"ntasks-per-{part}": (*_POSITIVE, "NUMBER") for part in ("node", "core", "socket", "gpu")},
    **dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-task"), (*_GPUS, "NUMBER")),
    "nodes": (
        r"\s*\+?[0-9]+[kKmM]?(?:-[0-9]*[kKmM]?)?|[0-9]+(?:[,:-][0-9]+)+",
        "a number, or a range such as 2-4",
        "NUMBER",
    ),
    "gres": (r"(?![0-9]+$|gpus\b)[^=]*", "NAME[:TYPE]:NUMBER", "gpu:NUMBER"),
    "array": (r"(?:\[?[0-9]+(?:[,:-][0-9]+)*,?\]?(?:%[0-9]*\]?)?)?", "indexes such as 0-9 or 1,3,5", "FIRST-LAST"),
    "distribution": (
        rf"(?i)plane=[0-9]+.*|{_LAYOUTS}(?:[:,]{_LAYOUTS}?)*",
        "a layout of tasks, such as block",
        "LAYOUT",
    ),
    "hint": (
        r"(?i)(?:(?:compute_bound|memory_bound|(?:no)?multithread|help),?)*",
        "a hint such as nomultithread",
        "HINT",
    ),
    "mail-type": (rf"(?i)(?:.*,)?(?:{_EVENTS})(?:,.*)?", "a list of BEGIN, END, FAIL, ALL and so on", "EVENTS"),
    "open-mode": (r"[aAtT].*", "append or truncate", "MODE"),
    "exclusive": (r"(?i)exclusive|oversubscribe|user|mcs|topo", "user or mcs", "WHO"),
    "signal": (r"(?i)(?:[BR]{1,2}:)?(?:[0-9]+|[A-Z][A-Z0-9]+)(?:@[0-9]+)?", "[B:]SIGNAL[@SECONDS]", "SIGNAL@SECONDS"),
}
