"""What the launcher and the worker must agree on, other than files."""

import os

STOP_GRACE_SECONDS = 15  # to save a checkpoint in; Slurm's KillWait is 30 by default
MPICH_HERE = ("-launcher", "fork", "-hosts", "127.0.0.1")
ALL_BUT_DEAD_ENDS = "^lo,docker,virbr,veth,br-,usb,idrac"  # NCCL would hang on one of these.


def warning_seconds(time_limit_seconds: float) -> int:
    """How long before its limit a job is warned."""
    return int(min(300, time_limit_seconds / 4))


def cpu_allowed() -> bool:
    return os.environ.get("HPCFLOW_ALLOW_CPU", "").lower() in ("1", "true", "yes")
