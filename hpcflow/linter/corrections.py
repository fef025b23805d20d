"""What a mistyped name or value was meant to be. Where that is not clear, there is no guess."""

import contextlib
import difflib
import math
import re
from datetime import timedelta

from hpcflow.slurm import options
from hpcflow.slurm.times import format_time, parse_time

# What other schedulers, older releases and guesses call them.
_MEANT = {
    **dict.fromkeys(["name", "jobname"], "job-name"),
    **dict.fromkeys(["walltime", "wall-time", "timelimit", "time-limit"], "time"),
    **dict.fromkeys(["cpus", "cores", "ncpus", "cores-per-task", "core-per-task", "threads-per-task"], "cpus-per-task"),
    **dict.fromkeys(["email", "mail", "email-user", "mail-address"], "mail-user"),
    **{"memory": "mem", "queue": "partition", "project": "account", "workdir": "chdir", "gpu": "gpus", "ngpus": "gpus"},
    **{"tasks": "ntasks", "node": "nodes", "nnodes": "nodes", "share": "oversubscribe", "ppn": "ntasks-per-node"},
    **{"stdout": "output", "stderr": "error", "mem-per-core": "mem-per-cpu", "mem-per-node": "mem"},
}
# A letter, a value that it cannot be meant to have, and the option that takes such a value.
_CONFUSED = (
    ("m", r"(?i)[0-9]+(?:[KMGT]B?)?", "mem"),
    ("M", r"[\w.+-]+@[\w.-]+", "mail-user"),
    ("N", r"[a-z][\w.-]*", "job-name"),
)
_VOCABULARY = {word.rstrip("s") for name in (*options.BY_NAME, *_MEANT) for word in name.split("-")}


def known_name(typed: str) -> str | None:
    return typed if typed in options.BY_NAME else _MEANT.get(typed)


def option_name(typed: str) -> str | None:
    if letter := options.BY_LETTER.get(typed):
        return letter.name
    plain = typed.lower().replace("_", "-")
    if known := known_name(plain):
        return known
    near = difflib.get_close_matches(plain, options.BY_NAME, cutoff=0.75)
    return next((name for name in near if _is_misspelling(plain, name)), None)


def _is_misspelling(typed: str, name: str) -> bool:
    """--cpus-per-node is one letter from --gpus-per-node, but each of its words is spelt rightly."""
    if typed.replace("-", "") == name.replace("-", ""):
        return True
    mine, theirs = ([word.rstrip("s") for word in text.split("-")] for text in (typed, name))
    return len(mine) == len(theirs) and all(
        one == other or (one not in _VOCABULARY and difflib.SequenceMatcher(None, one, other).ratio() >= 0.65)
        for one, other in zip(mine, theirs, strict=True)
    )


def could_be_a_plugins(name: str) -> bool:
    """A name that is made of sbatch's own words, such as --cpus-per-node, is a guess at one of sbatch's."""
    words = {word.rstrip("s") for word in re.split("[-_]", name.lower())}
    starts_with_one = any(name.startswith(f"{known}-") and name[-1].isdigit() for known in options.BY_NAME)
    return bool(re.fullmatch(r"[a-z][\w-]+", name)) and not words <= _VOCABULARY and not starts_with_one


def for_letter(letter: str, value: str) -> str | None:
    return next((name for short, form, name in _CONFUSED if short == letter and re.fullmatch(form, value)), None)


def punctuation(name: str, value: str) -> str:
    if name == "gres":
        return re.sub(r"^gpus\b", "gpu", value.replace("=", ":"))
    return value.replace("..", "-") if name == "array" else value.removesuffix(".0").rstrip(",;")


def time(text: str) -> str:
    """The likeliest reading."""
    text = re.sub(r"(?i)(?<=\d) ?hrs?\b", "h", text).strip()
    number = r"(\d{1,6}(?:\.\d+)?)"
    forms = {
        rf"{number}": (1,),
        rf"{number} ?h[a-z]*": (60,),
        rf"{number} ?d[a-z]*": (1440,),
        rf"{number} ?s[a-z]*": (1 / 60,),
        rf"{number}[:-]{number}[:-]{number}": (60, 1, 1 / 60),
        rf"{number}\.(\d\d)\.(\d\d)": (60, 1, 1 / 60),
        rf"{number}[:-]{number}[:-]{number}[:-]{number}": (1440, 60, 1, 1 / 60),
    }
    for form, units in forms.items():
        if match := re.fullmatch(form, text, re.IGNORECASE):
            minutes = sum(float(part) * unit for part, unit in zip(match.groups(), units, strict=True))
            return format_time(timedelta(minutes=max(1, math.ceil(minutes))))
    with contextlib.suppress(ValueError):
        return format_time(parse_time(text))
    return "HH:MM:SS"


def size(text: str) -> str:
    match = re.match(r"(?i)\s*(\d{1,12}(?:[.,]\d+)?)\s*([KMGT]?)", re.sub(r",(?=\d{3}(?!\d))", "", text))
    if not match:
        return "SIZE"
    return as_size(float(match[1].replace(",", ".")) * 1024.0 ** ("KMGT".index(match[2].upper() or "M") - 1))


def as_size(mebibytes: float) -> str:
    whole = math.ceil(mebibytes)
    return f"{whole // 1024}G" if whole % 1024 == 0 else f"{whole}M"
