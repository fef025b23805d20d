import dataclasses
import json as json_module
from typing import Annotated, Any

from cyclopts import Parameter

from hpcflow.api.check_cuda import CudaReport, check_cuda
from hpcflow.cli.switches import Json
from hpcflow.cli.tables import print_table
from hpcflow.findings import as_json

_ANSWERS = {
    True: ("Yes: no conflict was found.", 0),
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
    json: Json = False,
) -> int:
    """Check whether TensorFlow will use the GPU.

    You can check a set of versions, a cluster or a container image. With no options, hpcflow checks this computer.

    For example: `hpcflow check-cuda --tensorflow 2.13 --cuda 12.4`

    Parameters
    ----------
    cluster
        Check the modules of this cluster. With no other option, print a table of all its TensorFlow versions.
    tensorflow
        A version or a requirement, such as `2.15` or `tensorflow-cpu==2.15.1`. If you leave it out, hpcflow lists the
        releases that work with the other versions.
    cuda
        The version of the CUDA toolkit, as `nvcc` or the module name shows it. This is not the version that
        `nvidia-smi` shows.
    cudnn
        The version of cuDNN.
    driver
        The version of the NVIDIA driver.
    gpu
        The name of the GPU, or its compute capability.
    python
        The version of Python. You can also give the path of a Python program, to check its environment.
    horovod
        The version of Horovod.
    keras
        The version of Keras. hpcflow checks that it works with Horovod.
    image
        Check a container image against the driver and GPU of this computer, or of `--cluster`.
    probe
        Submit a short job to `--cluster`. The job checks the compute nodes and tests each GPU.
    account
        The Slurm account for the job of `--probe`.
    partition
        The partition for the job of `--probe`.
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
