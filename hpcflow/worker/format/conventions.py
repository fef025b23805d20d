"""What the launcher and the worker must agree on, other than files."""

import os
import re
from typing import Dict, List, Sequence, Tuple

STOP_GRACE_SECONDS = 15  # to save a checkpoint in; Slurm's KillWait is 30 by default
FIRST_TO_DISTRIBUTE = "2.15"  # the oldest TensorFlow that --distribute has been tried on
ALONE = "run it on one worker, without --distribute"  # the fix for whatever that refuses
MPICH_HERE = ("-launcher", "fork", "-hosts", "127.0.0.1")
ALL_BUT_DEAD_ENDS = "^lo,docker,virbr,veth,br-,usb,idrac"  # NCCL would hang on one of these.
# What --env may name: Slurm's variables, the names that sites give to a node's disk, and whose job it is.
_OF_A_NODE = r"TMPDIR|TMP|SLURMD?_\w+|LOCAL|LOCAL_?\w*(?:DIR|SCRATCH)|PFSDIR|[A-Z_]*SCRATCH\w*|USER|HOME"
OF_A_NODE = re.compile(rf"\$(?:({_OF_A_NODE})\b|\{{({_OF_A_NODE})\}})")


def warning_seconds(time_limit_seconds: float) -> int:
    """How long before its limit a job is warned."""
    return int(min(300, time_limit_seconds / 4))


def cpu_allowed() -> bool:
    return os.environ.get("HPCFLOW_ALLOW_CPU", "").lower() in ("1", "true", "yes")


def as_parameters(arguments: Sequence[str]) -> Tuple[Dict[str, str], List[str]]:
    """A notebook's, from --NAME VALUE, --NAME=VALUE and NAME=VALUE. Then the words that are none of these."""
    values, rest, words = {}, [], list(arguments)
    while words:
        word = words.pop(0)
        name, equals, value = word.lstrip("-").partition("=")
        name = name.replace("-", "_")
        if not name.isidentifier() or not (equals or word.startswith("--")):
            rest.append(word)
        elif equals:
            values[name] = value
        else:
            values[name] = words.pop(0) if words and not words[0].startswith("--") else "True"
    return values, rest
