"""Makes the project look installed, without building it: its commands, its version and its entry points."""

import importlib.util
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from hpcflow.worker.format import records
from hpcflow.worker.project.layout import Layout

FOLDER = "installed"  # in the attempt's
STARTUP = Path(__file__).resolve().with_name("startup")
RUNTIME = Path(os.path.abspath(__file__)).parents[3]  # the run folder's runtime/, or this node's copy of it
# A shell script that sets PYTHONPATH anew would take `hpcflow.worker` and the guards from its Pythons.
_PYTHON = """\
#!/bin/sh
ours={ours}
case $PYTHONPATH in "$ours"*) ;; *) export PYTHONPATH="$ours${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac
exec {python} "$@"
"""
_COMMAND = """\
#!/usr/bin/env python3
import sys
from {module} import {first}

if __name__ == "__main__":
    sys.exit({function}())
"""


def write(layout: Layout, attempt: Path) -> None:
    commands = layout.record.get("commands", {})
    programs = {}
    for name, target in commands.items():
        module, _, function = target.partition(":")
        programs[name] = _COMMAND.format(module=module, first=function.partition(".")[0], function=function)
    source = records.read_own_json(layout.run / "plan.json").get("script") or {}
    starts_pythons, python = source.get("kind") in ("shell", "program", "notebook"), sys.executable
    programs = {f"bin/{name}": text for name, text in programs.items()}
    if starts_pythons and source["installs_packages"]:
        python = _own_layer(attempt / FOLDER)
        programs.update(dict.fromkeys(["bin/pip", "bin/pip3"], f'#!/bin/sh\nexec {shlex.quote(python)} -m pip "$@"\n'))
    for name in ("python", "python3"):  # An image may have only one of them.
        if (starts_pythons and source["sets_python_path"]) or not Path(python).with_name(name).exists():
            ours = shlex.quote(f"{STARTUP}{os.pathsep}{RUNTIME}")
            programs[f"first/{name}"] = _PYTHON.format(ours=ours, python=shlex.quote(python))
    for name, text in programs.items():
        path = attempt / FOLDER / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        path.chmod(path.stat().st_mode | 0o100)
    name, version = str(layout.record.get("name") or ""), str(layout.record.get("version") or "")
    if re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
        # Where only its build could tell the version, this says so.
        version = version if re.fullmatch(r"\d[\w.+!]*", version) else "0+unknown"
        folder = attempt / FOLDER / "{}-{}.dist-info".format(re.sub(r"[-.]", "_", name), version)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        lines = "".join(f"{command} = {target}\n" for command, target in commands.items())
        (folder / "entry_points.txt").write_text(f"[console_scripts]\n{lines}", encoding="utf-8")


def _own_layer(folder: Path) -> str:
    """For code that calls pip, which must not change an environment that other jobs share. Returns its Python."""
    python = str(folder / "bin" / "python")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", str(folder)])
    below = "".join(f"import site; site.addsitedir({entry!r})\n" for entry in sys.path if entry.endswith("-packages"))
    for packages in folder.glob("lib/python*/site-packages"):
        (packages / "below.pth").write_text(below, encoding="utf-8")
    if importlib.util.find_spec("pip") is None:
        subprocess.run([python, "-m", "ensurepip"], stdout=subprocess.DEVNULL)
    return python


def enter_own_layer(module: str) -> None:
    """Starts this program again there, if the attempt has one."""
    folder = records.output_folder().parent / FOLDER
    if (folder / "pyvenv.cfg").exists() and Path(sys.prefix).resolve() != folder.resolve():
        os.execv(str(folder / "bin" / "python"), [str(folder / "bin" / "python"), "-m", module, *sys.argv[1:]])
