"""A stand-in for nvidia-smi, after the query options and return values of its manual."""

import sys
import time

FAILURES = {
    "no devices": (6, "No devices were found"),
    "no driver": (
        9,
        "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver. "
        "Make sure that the latest NVIDIA driver is installed and running.\n",
    ),
    "no library": (12, "NVIDIA-SMI couldn't find libnvidia-ml.so library in your system."),
    "off the bus": (15, "Unable to determine the device handle for GPU 0000:3B:00.0: Unknown Error"),
    "mismatch": (18, "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 535.104"),
}


def main(gpus=(), driver="0", failure=None):
    """`gpus` are (name, compute capability)."""
    if failure == "hang":
        time.sleep(60)
    options = dict(word.split("=", 1) for word in sys.argv[1:])
    fields, form = options["--query-gpu"].split(","), options["--format"].split(",")
    known = {"name", "driver_version", "memory.total", "index", "uuid", "utilization.gpu", "memory.used"}
    known = known | ({"compute_cap"} if float(driver[:3]) >= 510 else set())
    if gpus and (unknown := [field for field in fields if field not in known]):
        print(f'Field "{unknown[0]}" is not a valid field to query.\n')
        sys.exit(2)
    if gpus and "noheader" not in form:
        print(", ".join(fields))
    for index, (name, capability) in enumerate(gpus):
        memory = "[N/A]" if "MIG" in name else "16384" if "nounits" in form else "16384 MiB"
        values = {"name": name, "driver_version": driver, "memory.total": memory, "compute_cap": capability}
        busy = "[N/A]" if "MIG" in name else str(20 + 30 * index)
        values |= {
            "index": str(index),
            "uuid": f"GPU-{index:08}",
            "utilization.gpu": busy,
            "memory.used": f"{index}500",
        }
        print(", ".join(values[field] for field in fields))
    if failure:
        print(FAILURES[failure][1])
        sys.exit(FAILURES[failure][0])
