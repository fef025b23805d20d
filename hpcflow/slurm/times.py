"""Time limits, as Slurm writes them and as people do."""

import math
import re
from datetime import timedelta

_FORMS = [
    re.compile(form)
    for form in (
        r"(?P<minutes>\d+)(?::(?P<seconds>\d+))?",
        r"(?P<hours>\d+):(?P<minutes>\d+):(?P<seconds>\d+)",
        r"(?P<days>\d+)-(?P<hours>\d+)(?::(?P<minutes>\d+)(?::(?P<seconds>\d+))?)?",
        r"(?:(?P<days>\d+) ?d(?:ays?)? ?)?(?:(?P<hours>\d+) ?h(?:ours?)? ?)?(?:(?P<minutes>\d+) ?m(?:in(?:ute)?s?)?)?",
    )
]


def parse_time(text: str) -> timedelta:
    """Rounded up to whole minutes, as Slurm does. Raises ValueError."""
    return timedelta(minutes=math.ceil(_parsed(text) / timedelta(minutes=1)))


def parse_seconds(text: str) -> int:
    """For a time that Slurm never sees, and that may also be written as 90s. Raises ValueError."""
    seconds = re.fullmatch(r"0*([1-9][0-9]{0,7}) ?s(?:ec(?:ond)?s?)?", text.strip().lower())
    return int(seconds[1] if seconds else _parsed(text).total_seconds())


def _parsed(text: str) -> timedelta:
    match = next(filter(None, (form.fullmatch(text.strip().lower()) for form in _FORMS)), None)
    parts = {unit: int(value) for unit, value in match.groupdict().items() if value} if match else {}
    if not any(parts.values()) or max(parts.values()) > 10**6:
        raise ValueError(f"{text!r} is not a time limit such as 30 (minutes), 01:30:00, 2-12:00:00 or 4h")
    return timedelta(**parts)


def format_time(limit: timedelta) -> str:
    hours, minutes = divmod(limit.seconds // 60, 60)
    return (f"{limit.days}-" if limit.days else "") + f"{hours:02}:{minutes:02}:00"


def in_words(duration: timedelta) -> str:
    """`9 minutes`, `1.5 hours`"""
    seconds = duration.total_seconds()
    sizes = (("day", 86400, 2), ("hour", 3600, 1), ("minute", 60, 2), ("second", 1, -math.inf))
    unit, count = next((unit, seconds / size) for unit, size, least in sizes if seconds >= least * size)
    count = round(count, 1 if unit in ("day", "hour") else 0)
    return f"{count:g} {unit}{'s' * (count != 1)}"
