"""The site's module names, as a real Lmod tree."""

import json
from pathlib import Path

from hpcflow.sandbox.installs import Software
from hpcflow.sandbox.machine import LMOD


def write(tree: Path, names: list[str], software: dict[str, Software], hook: Path | None = None) -> dict[str, str]:
    """Returns the variables that give any bash below them the `module` command, as a login shell has it.

    Every module puts `hook` on Python's path, for ranks that mpiexec starts without Slurm's prolog.
    """
    for name in names:
        behind = software.get(name, Software())
        lines = [f"whatis({_lua(f'{name}, simulated by the hpcflow sandbox')})"]
        if behind.broken:
            lines.append(f'if mode() == "load" then LmodError({_lua(behind.broken)}) end')
        if behind.bin:
            lines.append(f'prepend_path("PATH", {_lua(str(behind.bin))})')
        lines += [f'prepend_path("LD_LIBRARY_PATH", {_lua(str(path))})' for path in behind.libraries]
        if hook:
            lines.append(f'append_path("PYTHONPATH", {_lua(str(hook))})')
        lines += [f"setenv({_lua(key)}, {_lua(value)})" for key, value in behind.variables.items()]
        path = tree / f"{name}.lua"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join([*lines, ""]), encoding="utf-8")
    return {
        "MODULEPATH": str(tree),
        "LMOD_CMD": str(LMOD / "libexec" / "lmod"),
        "LMOD_IGNORE_CACHE": "1",
        "BASH_FUNC_module%%": '() { eval "$("$LMOD_CMD" bash "$@")"; }',
    }


def _lua(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
