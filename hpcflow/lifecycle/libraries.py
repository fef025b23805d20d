"""Large libraries that one command alone needs. They are downloaded into the cache when that command is first used.

A copy that is installed beside hpcflow comes first, so a machine without a network can be prepared with pip.
"""

import logging
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from uv import find_uv_bin

from hpcflow.findings import HpcflowError, shell_path
from hpcflow.places.transports.here import cache_folder

PLOTLY, TENSORBOARD = Requirement("plotly>=6"), Requirement("tensorboard>=2.19")
_PLOTLY_SCRIPT = "plotly/package_data/plotly.min.js"
# hpcflow has these already, and never starts the data server.
_NOT_FOR_TENSORBOARD = ("numpy", "packaging", "pillow", "tensorboard-data-server", "werkzeug")
_SECONDS = 600


def plotly_script() -> str:
    """Plotly's JavaScript, which is all that a report needs of that package."""
    folder = _installed(PLOTLY) or _cached(PLOTLY, "plotly", "report", ["--no-deps"], only=_PLOTLY_SCRIPT)
    return (folder / _PLOTLY_SCRIPT).read_text(encoding="utf-8")


def provide_tensorboard() -> None:
    """After this, `import tensorboard` works."""
    if _installed(TENSORBOARD):
        return
    # It has compiled parts, and must suit the protobuf that hpcflow may have imported already.
    protobuf = metadata.version("protobuf")
    name = f"tensorboard-protobuf{protobuf}-{sysconfig.get_config_var('SOABI')}"
    folder = str(_cached(TENSORBOARD, name, "tensorboard", [f"protobuf=={protobuf}"], without=_NOT_FOR_TENSORBOARD))
    if folder not in sys.path:
        sys.path.insert(0, folder)


def _installed(wanted: Requirement) -> Path | None:
    try:
        found = metadata.distribution(wanted.name)
    except metadata.PackageNotFoundError:
        return None
    return Path(str(found.locate_file(""))) if wanted.specifier.contains(found.version, prereleases=True) else None


def _cached(
    wanted: Requirement, name: str, command: str, words: list[str], only: str = "", without: Sequence[str] = ()
) -> Path:
    """The folder appears whole or not at all. `only` is the one file to keep, and `without` are unwanted packages."""
    folder = cache_folder().absolute() / "libraries" / name
    sign = folder / (only or f"{wanted.name}/__init__.py")
    if os.path.exists(sign):
        return folder
    logging.getLogger("hpcflow").info(
        "Downloading %s into %s. `hpcflow %s` does this only once.", wanted.name, shell_path(folder.parent), command
    )
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=folder.parent) as scratch:
            made = _download(wanted, command, words, without, Path(scratch))
            if only:
                whole, made = made, Path(scratch, "kept")
                os.renames(whole / only, made / only)
            if not os.path.exists(sign):
                _put_in_place(made, folder, Path(scratch, "damaged"))
    except OSError as failure:
        if os.path.exists(sign):  # Another command was quicker.
            return folder
        message = f"cannot store {wanted.name} in {shell_path(folder.parent)}: {failure.strerror}"
        raise HpcflowError(command, message, "set HPCFLOW_CACHE_DIR to a folder that has free space") from None
    return folder


def _put_in_place(made: Path, folder: Path, aside: Path) -> None:
    if folder.exists():  # A scratch disk's purge has taken its files.
        folder.rename(aside)
    made.rename(folder)


def _download(wanted: Requirement, command: str, words: list[str], without: Sequence[str], scratch: Path) -> Path:
    target, overrides = scratch / "packages", "".join(f"{name}; sys_platform == 'none'\n" for name in without)
    # uv's own cache would keep a second copy in the home folder.
    install = [find_uv_bin(), "pip", "install", "--quiet", "--no-cache", "--only-binary", ":all:", "--link-mode=copy"]
    install += ["--python", sys.executable, "--target", str(target), str(wanted), *words]
    if overrides:
        (scratch / "overrides.txt").write_text(overrides, encoding="utf-8")
        install += ["--overrides", "overrides.txt"]
    try:
        # Not in the user's project, whose settings for uv are about other packages.
        result = subprocess.run(install, cwd=scratch, capture_output=True, errors="replace", timeout=_SECONDS)
        if not result.returncode:
            return target
        reason = " ".join(result.stderr.split()).removeprefix("error: ")
    except subprocess.TimeoutExpired:
        reason = f"The download did not finish in {_SECONDS // 60} minutes."
    install_it = shlex.join([sys.executable, "-m", "pip", "install", str(wanted)])
    raise HpcflowError(
        command,
        f"`hpcflow {command}` needs {wanted.name}, but the download failed. {reason}",
        f"repeat the command on a node that has internet access, or install the package with: {install_it}",
    )
