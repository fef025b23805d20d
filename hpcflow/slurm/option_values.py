"""Reads the values of options in the ways that sbatch spells them."""

import re
from typing import Any

_MAIL_EVENTS = "NONE BEGIN END FAIL REQUEUE ALL INVALID_DEPEND ARRAY_TASKS TIME_LIMIT TIME_LIMIT_80 TIME_LIMIT_90"


def size(text: str) -> str:
    match = re.fullmatch(r"([0-9]{1,9})\s*([KMGT]?)(?:I?B)?", text.strip().upper())
    if not match:
        raise ValueError(f"{text!r} is not a size in whole numbers, such as 64G or 1500M")
    return match[1] + match[2]  # A bare number is megabytes, which is seldom meant, and so is warned of.


def mail_events(text: str) -> str:
    events = [event.strip() for event in text.upper().split(",")]
    if not set(events) <= set(_MAIL_EVENTS.split()):
        raise ValueError(f"{text!r} is not a list of {', '.join(_MAIL_EVENTS.split())}")
    return ",".join(events)


def without_gres(values: dict[str, Any]) -> dict[str, Any]:
    """`--sbatch gres=gpu:v100:1` is `--gpus-per-node v100:1`. Slurm would refuse the two together."""
    given = values.get("sbatch") or []
    options = [f"{name}={text}" if text else name for name, text in given.items()] if isinstance(given, dict) else given
    options = [options] if isinstance(options, str) else list(options) if isinstance(options, list | tuple) else []
    for place, option in enumerate(options):
        parts = re.sub(r"^(--)?gres[= ]", "", option).split(",") if re.match(r"(--)?gres[= ]", str(option)) else []
        for part in parts:
            if match := re.fullmatch(r"gpu(?::(?![0-9]+$)([^:]+))?(?::([0-9]+))?", part):
                count, before = match[2] or "1", values.get("gpus_per_node")
                if before is not None and str(before).rpartition(":")[2] != count:
                    raise ValueError(f"--sbatch gres={part} and --gpus-per-node {before} ask for different GPUs")
                others = ",".join(other for other in parts if other != part)
                options[place : place + 1] = [f"gres={others}"] if others else []
                return values | {
                    "sbatch": options,
                    "gpus_per_node": f"{match[1]}:{count}" if match[1] else before or count,
                }
    return values
