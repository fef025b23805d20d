"""What a snapshot leaves out: telling the user of it, and taking it after all."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpcflow.findings import Finding, InputError, note, shell_path, warning
from hpcflow.projects import files
from hpcflow.worker.format import folders, manifest

_NAMED = 3  # paths for each reason, in a message
_NAMED_AS_MISSING = 40  # Any one of these may be what the job cannot do without.


def patterns(top: Path, include: Sequence[str]) -> list[str]:
    """A path from the current folder, or else a pattern from the project's."""
    found = []
    for typed in include:
        path = Path(os.path.abspath(os.path.expanduser(typed)))
        if os.path.lexists(path) and not path.is_relative_to(top):
            fix = f"choose a project folder that contains both, with --project {os.path.commonpath([path, top])}"
            raise InputError("project", f"--include {typed} is outside the project {top}", fix)
        if os.path.lexists(path) and path != top:
            found.append("/" + re.sub(r"[*?\[\\]", r"\\\g<0>", str(path.relative_to(top))))
        elif path == top or re.search(r"[*?\[]", typed) or os.path.lexists(top / typed.lstrip("/")):
            found.append("*" if path == top else typed)
        else:
            raise InputError("project", f"--include {typed}: there is no such file or folder", "check its path")
    return found


def add(found: files.Files, names: list[str]) -> None:
    found.copied = list(dict.fromkeys([*found.copied, *names]))
    for why, own in found.left_out.items():
        found.left_out[why] = [name for name in own if name not in names]


def mentioned(said: str) -> set[str]:
    return set(re.findall(r"[\w.+-]+", said))


def for_the_journey(top: Path, found: files.Files, said: str, mounted: Sequence[str]) -> Iterator[Finding]:
    """Small files that the code names go along. Of the other things that it names, the user is warned."""
    words, small, missed = mentioned(said), [], []
    for why in (files.OTHER, files.LARGE, files.DATA, files.IGNORED):
        for name in found.left_out[why]:
            base = name.rstrip("/").rpartition("/")[2]
            if base not in words or folders.is_output(base):
                continue
            if why == files.OTHER and not name.endswith("/") and (top / name).stat().st_size <= files.SMALL_BYTES:
                small.append(name)
            else:
                missed.append(top / name)
    add(found, small)
    outside = re.findall(r"(?<![\w./])(?:\.\./)+[\w.+/-]+", said)
    paths = map(Path, dict.fromkeys(outside))
    missed += [path for path in paths if os.path.exists(path) and not path.resolve().is_relative_to(top)]
    sent = [Path(path).expanduser().resolve() for path in mounted]
    # What holds a mounted path is named too, as `data` is in `--data data/train`.
    missed = [path for path in missed if not any(_nested(path.resolve(), one) for one in sent)]
    if missed:
        shown = _some([shell_path(path) for path in missed], _NAMED_AS_MISSING)
        message = f"the job seems to read {shown}, which will not be there, because the job runs on another machine"
        fix = (
            "copy it with --include (and --project, if it is outside the project). "
            "Or put it on that machine yourself, and use its absolute path"
        )
        yield warning("data", message, fix)


def _nested(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def in_words(top: Path, found: files.Files, travels: bool) -> Iterator[Finding]:
    told = {
        why: names for why, names in found.left_out.items() if names and why not in (files.HIDDEN, files.ENVIRONMENT)
    }
    if told:
        parts = "; ".join(f"{_some(names)} ({why})" for why, names in told.items())
        where = "" if travels else ". The job reads these from their original place"
        message = f"{len(found.copied):,} file(s) of {top} are copied, but not {parts}{where}"
        yield note("project", message, f"to copy one of these, add --include PATH. {manifest.NAME} has the full list")


def _some(names: list[str], most: int = _NAMED) -> str:
    shown = ", ".join(name if name.isprintable() else ascii(name) for name in sorted(names)[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
