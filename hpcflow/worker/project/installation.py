"""Makes the project look installed, without building it: its commands, its version and its entry points."""

import re
import shlex
import sys
from pathlib import Path

from hpcflow.worker.project.layout import Layout

FOLDER = "installed"  # in the attempt's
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
    for name in ("python", "python3"):  # An image may have only one of them.
        if not Path(sys.executable).with_name(name).exists():
            programs[name] = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n'
    for name, text in programs.items():
        path = attempt / FOLDER / "bin" / name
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
