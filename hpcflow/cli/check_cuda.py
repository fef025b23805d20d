import dataclasses
import json as json_module
from typing import Annotated, Any

from cyclopts import Parameter

from hpcflow.api.check_cuda import CudaReport, check_cuda
from hpcflow.cli.tables import print_table
from hpcflow.findings import as_json

_ANSWERS = {
    True: ("Yes: no clash was found.", 0),
    False: ("No: this will not work on the GPU as it is.", 1),
    None: ("Cannot tell.", 3),
}


def command(
    *,
    cluster: str | None = None,
    tensorflow: str | None = None,
    cuda: str | None = None,
    cudnn: str | None = None,
    driver: str | None = None,
    gpu: str | None = None,
    python: str | None = None,
    horovod: str | None = None,
    keras: str | None = None,
    image: str | None = None,
    probe: bool = False,
    account: Annotated[str | None, Parameter(alias="-A")] = None,
    partition: Annotated[str | None, Parameter(alias="-p")] = None,
    json: bool = False,
) -> int:
    """Will TensorFlow use the GPU? With no options, examines this machine.

    For example: `hpcflow check-cuda --tensorflow 2.13 --cuda 12.4`

    Parameters
    ----------
    cluster
        Judge a site's modules. Alone, prints its whole table.
    tensorflow
        A version or a requirement, such as 2.15 or tensorflow-cpu==2.15.1. Left out, lists the releases that fit.
    cuda
        The toolkit's version, as nvcc or the module gives it; not the one that nvidia-smi shows.
    cudnn
        cuDNN's version.
    driver
        The NVIDIA driver's version.
    gpu
        A GPU's name or compute capability.
    python
        Python's version, or the path of a Python whose environment is to be examined.
    horovod
        Horovod's version.
    keras
        Keras's version, to hold against Horovod's.
    image
        Look into a container image, and judge it against the driver and GPU of this host or of --cluster.
    probe
        Submit a short job to --cluster that examines compute nodes and tries each GPU.
    account
        For --probe.
    partition
        For --probe.
    json
        Print JSON.
    """
    options: dict[str, Any] = {name: value for name, value in locals().items() if name != "json"}
    report = check_cuda(**options)
    answer, status = _ANSWERS[report.works]
    if json:
        findings = [as_json(found) for found in report.findings]
        print(json_module.dumps({"works": report.works, "findings": findings, **report.details}, indent=2))
    else:
        _print_details(report)
        _print_findings(report)
        print(answer)
    return status


def _print_findings(report: CudaReport) -> None:
    """Errors first. Those that one change puts right share one fix."""
    ordered = sorted(report.findings, key=lambda found: ("error", "warning", "note").index(found.severity))
    for found, following in zip(ordered, [*ordered[1:], None], strict=False):
        print(dataclasses.replace(found, fix=None) if following and following.fix == found.fix else found)


def _print_details(report: CudaReport) -> None:
    details = report.details
    if rows := details.get("matrix") or details.get("releases") or details.get("workers"):
        names = [name for name in rows[0] if name != "machine"]
        print_table(names, [[_cell(row[name]) for name in names] for row in rows])
        print()
    if machine := details.get("machine") or (details.get("workers") or [{}])[0].get("machine"):
        for name, text in _machine_lines(machine).items():
            print(f"{name + ':':12}{text or 'none'}")
        print()


def _cell(value: object) -> str:
    return {True: "yes", False: "no", None: "?"}[value] if value is None or isinstance(value, bool) else str(value)


def _machine_lines(seen: dict[str, Any]) -> dict[str, str | None]:
    build, cards = seen["tensorflow"], (seen["nvidia_smi"] or {}).get("gpus", [])
    kind = build and (f"built for CUDA {build['cuda'] or '?'}" if build["cuda_build"] else "CPU only")
    wheels = [f"{name} {version}" for name, version in seen["packages"].items() if name.startswith("nvidia-")]
    return {
        "Python": f"{seen['python']} ({seen['executable']})",
        "TensorFlow": build and f"{build['version']}, {kind}",
        "modules": " ".join(seen["modules"]),
        "GPUs": cards and f"{', '.join(card['name'] for card in cards)} (driver {cards[0]['driver']})",
        "nvcc": seen["nvcc"] and f"{seen['nvcc']['version']} ({seen['nvcc']['root']})",
        "wheels": ", ".join(wheels),
        **seen["xla"],
    }
