"""What a sandbox says of itself as it starts: what is real in it, and what is not."""

from hpcflow.sandbox.installs import Software
from hpcflow.sandbox.proctrack import Tracking
from hpcflow.sites.schema import Site


def in_words(
    site: Site, nodes: int, separate: bool, tracking: Tracking, with_driver: bool, real: dict[str, Software] | None
) -> str:
    """`real` is what stands behind the modules, unless that is the local environment."""
    lines = [f"Sandbox: a real Slurm and Lmod with {nodes} nodes, set up like {site.title}."]
    if separate:
        limits = (
            "A job can open only the device files of its own GPUs"
            if tracking.confines_devices
            else "Access to devices is not limited"
        )
        lines.append(f"Each node is a host with its own name, address, /dev/shm and /tmp, and no internet. {limits}.")
    where = "" if separate else "every node is this machine, "
    lines.append(f"Simulated: {where}cores and memory are only numbers, and accounts are not checked.")
    if with_driver:
        lines.append("The GPUs are simulated. TensorFlow loads its CUDA and claims a GPU, but computes on the CPU.")
    else:
        lines.append("GPUs are only numbers and CUDA modules are empty, so HPCFLOW_ALLOW_CPU=1 is set.")
    if real is None:
        lines.append("MPI comes from a wheel. Every Python module loads hpcflow's local TensorFlow.")
    else:
        lines += [f"{name} is {behind.origin}." for name, behind in real.items() if behind.origin]
        if empty := [name for name in site.all_modules if not real.get(name, Software()).origin]:
            lines.append(f"Empty modules: {', '.join(empty)}.")
    return "\n  ".join([*lines, tracking.in_words])
