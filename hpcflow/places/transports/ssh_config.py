"""What hpcflow adds to the user's own ssh configuration, so that there is one login and its command is the one run."""

import functools
import os
import re
import subprocess
from pathlib import Path

from hpcflow.findings import HpcflowError

# Each is given only where the user has another value, since an older ssh refuses a keyword that it does not know.
_NEEDED = {"remotecommand": "none", "sessiontype": "default", "stdinnull": "no", "forkafterauthentication": "no"}
_KEPT = "ControlPersist=30m"
_BETWEEN_QUESTIONS_SECONDS = 60
_LONGEST_FOLDER = 49  # A socket's path has 107 bytes, of which ssh's name for it takes 58 at first.


def options_for(host: str) -> list[str]:
    config = _config_of(host)
    # A port that the user's own session has forwarded cannot be forwarded again.
    options = ["ClearAllForwardings=yes", *_sharing(host, config)]
    options += [f"{name}={value}" for name, value in _NEEDED.items() if config.get(name, value) != value]
    if config.get("loglevel") in ("SILENT", "QUIET", "FATAL", "ERROR"):  # These hide a second factor's instructions.
        options.append("LogLevel=INFO")
    if config.get("serveraliveinterval", "0") == "0":
        # Their product also limits each step of a login, such as the wait for a push message to be approved.
        options += ["ServerAliveInterval=15", "ServerAliveCountMax=8"]
    # Behind a jump host, this time would run while somebody types the code for that host.
    if config.get("connecttimeout", "none") == "none" and not {"proxyjump", "proxycommand"} & set(config):
        options.append("ConnectTimeout=30")
    return [word for option in options for word in ("-o", option)]


def is_connected(host: str, options: list[str]) -> bool:
    """Whether a shared connection is open, so that nobody will be asked for anything."""
    return _locally([*options, "-O", "check", "--", host]).returncode == 0


def retire(host: str, options: list[str]) -> None:
    """The shared connection takes no more commands, so that the next opens another. Those that it has go on."""
    _locally([*options, "-O", "stop", "--", host])


@functools.cache
def _config_of(host: str) -> dict[str, str]:
    lines = _locally(["-G", "--", host]).stdout.splitlines()
    return {name: value for name, _, value in (line.partition(" ") for line in lines)}


def _locally(words: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            ["ssh", *words], stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=20
        )
    except subprocess.TimeoutExpired:  # The call that follows says what is wrong.
        return subprocess.CompletedProcess(words, 255, "", "")


def _sharing(host: str, config: dict[str, str]) -> list[str]:
    """One connection for all commands: at the user's own socket if the config shares connections, else at ours."""
    master, kept = config.get("controlmaster", "false"), config.get("controlpersist", "no")
    if config.get("controlpath", "none") == "none" or (master == "false" and not is_connected(host, [])):
        return ["ControlMaster=auto", f"ControlPath={_sockets()}/%C", _KEPT]
    lasts = kept == "yes" or (kept.isdecimal() and int(kept) >= _BETWEEN_QUESTIONS_SECONDS)
    # With `yes` or `ask`, ssh logs in anew though there is a connection to use.
    return [f"ControlMaster={'autoask' if 'ask' in master else 'auto'}", *([] if lasts else [_KEPT])]


def _sockets() -> Path:
    """A socket's path is short, and ssh reads blanks and % in it. After su, the variable names another's folder."""
    given, name = os.environ.get("XDG_RUNTIME_DIR", ""), f"hpcflow-ssh-{os.getuid()}"
    fits = re.fullmatch(r"/[\w./-]+", given, re.ASCII) and len(f"{given}/{name}") <= _LONGEST_FOLDER
    folder = Path(given if fits and os.access(given, os.W_OK) else "/tmp", name)
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid() or folder.lstat().st_mode & 0o077:
        raise HpcflowError("ssh", f"{folder} is not private to your user", "remove it, or set XDG_RUNTIME_DIR")
    return folder
