"""OVHcloud's ovhai program, which keeps the login: calling it, and telling its failures apart."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hpcflow import secrets
from hpcflow.findings import HpcflowError
from hpcflow.places.provider import Unavailable, patiently
from hpcflow.runs.folder import read_json

ANSWER_SECONDS = 120
# Its exit statuses are not documented, so its words decide: the HTTP status if it names one, and else these.
_STATUS = r"(?:^|error:? |status(?: code)?:? |\()([45]\d\d)\b"
_SIGNS = {
    r"not authenticated|unauthori[sz]ed|token.*expired|expired.*token|not logged": 401,
    r"too many requests": 429,
    r"timed? ?out|connection|error sending request|dns error": 503,
    r"payment required|quota exceeded": 402,
    r"forbidden": 403,
    r"\b(job|container|bucket)\b.*not found|^(error: )?not found|no ?such ?bucket": 404,
    r"(unexpected|unrecognized) (argument|subcommand)|invalid value": 400,
}
_REFUSALS = {
    401: ("ovhai is not logged in, or its login has expired", "run: ovhai login"),
    402: (
        "the OVHcloud project has too little credit or quota",
        "ask for fewer resources, stop a job that `ovhai job list` shows, or raise the limit in the control panel",
    ),
    403: (
        "this OVHcloud user does not have permission",
        "in the control panel, give the user the roles AI Training Operator and ObjectStore Operator",
    ),
}
_FIXES = {
    r"flavor": "choose one that `ovhai capabilities flavor list` shows",
    r"(unexpected|unrecognized) (argument|subcommand)": "install the current ovhai",
    r"data ?store|alias": "set cloud.region in the site file to one that `ovhai datastore list` shows",
}


class Refused(HpcflowError):
    """OVHcloud has answered, and has not done it."""

    def __init__(self, message: str, fix: str, status: int, said: str) -> None:
        super().__init__("cloud", message, fix)
        self.status, self.said = status, said


class Busy(Unavailable):
    """A rate limit. It has not been done."""


def check_installed() -> None:
    if not shutil.which("ovhai"):
        fix = "install OVHcloud's command-line program (not the Python package of that name), then: ovhai login"
        raise HpcflowError("cloud", "there is no ovhai on this machine", fix)


def region() -> str | None:
    """That of `ovhai config set`, which decides where jobs are started and looked for. None if it is not known."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "ovhai", "config.json")
    return str((read_json(config) or {}).get("current_config_name") or "") or None


def once(*words: str, cwd: str | None = None, seconds: int | None = ANSWER_SECONDS) -> str:
    name = " ".join(["ovhai", *words[: 3 if words[0] == "bucket" else 2]])
    try:
        result = subprocess.run(
            ["ovhai", *words], cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"`{name}` gave no answer in {seconds} seconds") from None
    except OSError as failure:
        raise HpcflowError("cloud", f"ovhai could not be started: {failure.strerror}", "install it again") from None
    if result.returncode == 0:
        return result.stdout
    if not (said := _cleaned(result.stderr or result.stdout)) or result.returncode < 0:
        raise Unavailable(f"`{name}` ended with status {result.returncode} and no answer")
    raise _failure(name, said)


def ask(*words: str) -> str:
    return patiently(lambda: once(*words))


def parsed(*words: str) -> Any:
    text = once(*words)
    try:
        return json.loads(text)
    except ValueError:
        said = f": {_cleaned(text)[:200]}" if text.strip() else ""
        raise Unavailable(f"the answer of `ovhai {' '.join(words[:2])}` was empty or cut short{said}") from None


def _cleaned(text: str) -> str:
    plain = " ".join(re.sub(r"\x1b\[[\d;]*m", "", text).split())
    return secrets.removed_from(
        re.sub(r"(?i)(bearer |token[=:] ?)\S{16,}|\beyJ[\w.-]{30,}", r"\1...", plain), os.environ
    )


def _failure(name: str, said: str) -> HpcflowError:
    named = re.search(_STATUS, said, re.IGNORECASE)
    signs = (status for sign, status in _SIGNS.items() if re.search(sign, said, re.IGNORECASE))
    status = int(named[1]) if named else next(signs, 0)
    if status == 429:
        return Busy(f"OVHcloud is busy: {said}")
    if status == 408 or status >= 500:
        return Unavailable(f"OVHcloud did not answer: {said}")
    fixes = (fix for sign, fix in _FIXES.items() if re.search(sign, said, re.IGNORECASE))
    cause, fix = _REFUSALS.get(status, (f"`{name}` failed", next(fixes, "see OVHcloud's control panel")))
    return Refused(f"{cause}: {said}", fix, status, said) if status else HpcflowError("cloud", f"{cause}: {said}", fix)
