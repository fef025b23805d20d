"""Asks NVIDIA's programs, any of which may be missing, old, broken or hung."""

import csv
import os
import re
import shutil
import subprocess
from typing import Any, Dict, List, Optional, Tuple

TIMEOUT_SECONDS = 20


def call(command: List[str]) -> Tuple[Optional[int], str]:
    """The exit status, which is None if it did not start or end, and all that it said."""
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as failure:
        return None, str(failure)
    try:
        said = process.communicate(timeout=TIMEOUT_SECONDS)[0]
    except subprocess.TimeoutExpired:
        process.kill()  # Not waited for: one that is stuck in the driver does not die.
        return None, f"no answer in {TIMEOUT_SECONDS} seconds"
    return process.returncode, said.decode(errors="replace")


def nvidia_smi() -> Optional[Dict[str, Any]]:
    if not shutil.which("nvidia-smi"):
        return None
    # Drivers before about 510 do not know compute_cap, and refuse the whole query.
    for fields in ("name,driver_version,memory.total,compute_cap", "name,driver_version,memory.total"):
        status, said = call(["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"])
        if "compute_cap" not in said:
            break
    gpus, complaints = [], []
    for line in filter(None, map(str.strip, said.splitlines())):
        cells = next(csv.reader([line.replace("\0", "")], skipinitialspace=True))
        # What a card does not report is `[N/A]` or `[Not Supported]`.
        numbers = [cell if re.fullmatch(r"\d+(\.\d+)*", cell) else None for cell in cells[1:]]
        if len(numbers) >= 2 and numbers[0]:
            gpus.append(dict(zip(("name", "driver", "memory_mib", "capability"), [cells[0], *numbers, None])))
        else:
            complaints.append(line)
    return {"exit_status": status, "gpus": gpus, "complaint": " ".join(complaints)[:500] or None}


def nvcc() -> Optional[Dict[str, Any]]:
    path = shutil.which("nvcc")
    if not path:
        return None
    version = re.search(r"\bV(\d+(?:\.\d+)+)", call([path, "--version"])[1])
    root = os.path.dirname(os.path.dirname(os.path.realpath(path)))
    return {"version": version and version.group(1), "root": root, "libdevice": _libdevice([root])}


def xla_tools(tensorflow_folder: Optional[str]) -> Dict[str, Optional[str]]:
    """ptxas and libdevice, in the places where XLA looks."""
    roots = re.findall(r"--xla_gpu_cuda_data_dir=[\"']?([^\s\"']+)", os.environ.get("XLA_FLAGS", ""))
    if tensorflow_folder:
        roots.append(os.path.join(os.path.dirname(tensorflow_folder), "nvidia", "cuda_nvcc"))
    roots.append("/usr/local/cuda")
    search_path = [*(os.path.join(root, "bin") for root in roots), os.environ.get("PATH", "")]
    return {"ptxas": shutil.which("ptxas", path=os.pathsep.join(search_path)), "libdevice": _libdevice(roots)}


def _libdevice(roots: List[str]) -> Optional[str]:
    return next(filter(os.path.isfile, (os.path.join(root, "nvvm/libdevice/libdevice.10.bc") for root in roots)), None)
