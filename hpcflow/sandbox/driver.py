"""Gives the sandbox's GPU nodes, and not its login node, a pretend driver."""

import json
import shutil
import subprocess
from pathlib import Path

from hpcflow.compat import gpus, tables
from hpcflow.compat.numbers import Number
from hpcflow.sites.schema import NodeType

_NEWEST_DRIVER = "580.65.06"


def install(folder: Path, nodes: dict[str, NodeType]) -> bool:
    """False where it cannot be compiled."""
    driver, compiler = folder / "driver", shutil.which("cc") or shutil.which("gcc")
    if not compiler:
        return False
    for name in ("bin", "lib", "nodes", "python"):
        (driver / name).mkdir(parents=True)
    common = [
        compiler,
        f"-DFOLDER={json.dumps(str(folder / 'cards'))}",
        str(Path(__file__).with_name("driver.c")),
        "-o",
    ]
    commands = [[*common, str(driver / "bin/nvidia-smi"), "-DSMI"]] + [
        [*common, str(driver / "lib" / name), "-shared", "-fPIC", f"-Wl,-soname,{name}"]
        for name in ("libcuda.so.1", "libnvidia-ml.so.1")
    ]
    if any(subprocess.run(command, capture_output=True).returncode for command in commands):
        return False
    (driver / "nodes").rename(folder / "cards")
    for name, node in nodes.items():
        if node.gpus:
            (folder / "cards" / name).write_text(_described(node))
    shutil.copy(Path(__file__).with_name("driver_hook.py"), hook_folder(folder) / "sitecustomize.py")
    prolog(folder).write_text(
        "#!/bin/sh\n"
        f'[ -e "{folder}/cards/$SLURMD_NODENAME" ] || {{ echo export HPCFLOW_PRETEND_GPUS=; exit; }}\n'
        'echo "export HPCFLOW_PRETEND_GPUS=$SLURMD_NODENAME"\n'
        f'echo "export PATH={driver}/bin:$PATH"\n'
        f'echo "export LD_LIBRARY_PATH={driver}/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"\n'
        f'echo "export PYTHONPATH=${{PYTHONPATH:+$PYTHONPATH:}}{hook_folder(folder)}"\n'
    )
    prolog(folder).chmod(0o755)
    return True


def prolog(folder: Path) -> Path:
    """Slurm's TaskProlog, which sets a task's variables."""
    return folder / "driver" / "prolog"


def hook_folder(folder: Path) -> Path:
    return folder / "driver" / "python"


def _described(node: NodeType) -> str:
    model, driver = node.gpu_model or "GPU", node.driver or _NEWEST_DRIVER
    capability = gpus.identify(model).capability or Number("8.0")
    cuda = max(
        (
            release
            for release, kit in tables.toolkits().items()
            if (kit.shipped_driver or kit.oldest_driver) <= Number(driver)
        ),
        default=(0, 0),
    )
    return f"{node.gpus} {capability} {1000 * cuda[0] + 10 * cuda[1]} {driver} {model}\n"
