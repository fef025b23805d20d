"""The rules on a real machine, from what worker/probe observed there."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hpcflow.compat import gpus, numbers, on_site, solver, tables
from hpcflow.compat.combination import Combination, is_nightly
from hpcflow.compat.gpus import Gpu
from hpcflow.compat.installation import DRIVER_LIBRARY, installed_build
from hpcflow.compat.numbers import Number
from hpcflow.compat.report import CudaReport, with_fix
from hpcflow.compat.rules import consequence, doubt, judge, verdict
from hpcflow.compat.tables import Build
from hpcflow.findings import Finding, error, note, warning
from hpcflow.sites.schema import NodeType, Site

Observed = dict[str, Any]
_ON_A_NODE = "if this is a login node, try a compute node: hpcflow check-cuda --cluster NAME --probe"


def check_observed(seen: Observed, site: Site | None = None) -> CudaReport:
    """`site`, if this machine belongs to one, lets fixes name its modules."""
    if own := seen.get("accelerator"):
        said = f"{own['program']} shows {len(own['cards'])} card(s)" + f": {own['complaint']}" * bool(own["complaint"])
        found = note("gpu", said) if own["cards"] else error("gpu", said, code="gpu-failed")
        return CudaReport([found], {"machine": {**seen, "missing_libraries": []}})
    cards = _cards(seen)
    findings = list(_hardware(seen))
    machine = Combination(driver=_driver(seen), gpu=cards[0] if cards else None)
    facts: Observed = {**seen, "missing_libraries": []}
    if not (seen["tensorflow"] and seen["tensorflow"]["version"]):
        findings.append(_no_tensorflow(seen, machine))
        return CudaReport(findings, {"machine": facts})

    installed = _installed(seen, machine)
    if installed.package == "cpu" and seen.get("processor") == "aarch64":
        message = f"TensorFlow {installed.tensorflow} has no GPU code, because this is its wheel for Arm processors"
        findings.append(error("gpu", message, "use NVIDIA's TensorFlow container, or the site's own build", code="arm"))
        return CudaReport(findings, {"machine": facts})
    for combination in [replace(installed, gpu=card) for card in cards] or [installed]:
        judged = judge(combination)
        if verdict(judged) is False:
            fix = _site_fix(site, combination) or solver.in_words(combination, solver.repair(combination))
            judged = with_fix(judged, fix)
        findings += judged
    # TensorFlow is what was asked about, and it uses the GPU whatever Horovod makes of it.
    findings += [
        Finding(f.part, "warning", f.message, f.fix, code=f.code)
        for f in judge(_with_horovod(seen, installed))
        if f.part == "horovod" and f.severity != "note"  # How to compile it is no news where it is installed.
    ]
    if installed.package != "cpu" and installed.build:
        facts["missing_libraries"] = missing = _missing(seen, installed.build)
        findings += _libraries(seen, installed, missing, site)
        findings += [*_xla(seen, installed), *_nvml(seen, installed)]
    elif installed.package != "cpu":
        findings.append(doubt("cuda", "hpcflow could not find out which libraries this TensorFlow loads"))
    return CudaReport(list(dict.fromkeys(findings)), {"machine": facts})


def check_image(seen: Observed, hosts: list[Combination]) -> CudaReport:
    """An image brings all but the driver and the GPU, which are those of `hosts`."""
    if not (seen["tensorflow"] and seen["tensorflow"]["version"]):
        return CudaReport(
            [
                error(
                    "python",
                    "the image's python3 has no TensorFlow",
                    "use an image that has TensorFlow",
                    code="tensorflow-missing",
                )
            ]
        )
    findings = []
    for host in hosts:
        installed = _installed(seen, host)
        toolkit = seen["nvcc"] and seen["nvcc"]["version"]
        judged = judge(replace(installed, cuda=Number(toolkit)) if toolkit else installed)
        fitting = solver.releases_that_fit(host)[True] if verdict(judged) is False else []
        fix = f"use an image with a GPU build of TensorFlow {tables.span(fitting, list(tables.builds()))}"
        findings += with_fix(judged, fix if fitting else "use another image")
        if installed.package != "cpu" and installed.build:
            findings += _libraries(seen, installed, _missing(seen, installed.build), None)
        if not host.driver:
            findings.append(doubt("driver", "the host's driver is not known", "add --driver, or --probe"))
    return CudaReport(list(dict.fromkeys(findings)), {"machine": seen})


def hosts_of(nodes: list[NodeType]) -> list[Combination]:
    known = [(node.driver and Number(node.driver), node.gpu_model and gpus.identify(node.gpu_model)) for node in nodes]
    return [Combination(driver=driver or None, gpu=gpu or None) for driver, gpu in dict.fromkeys(known)]


def host_seen(seen: Observed) -> list[Combination]:
    return [Combination(driver=_driver(seen), gpu=card) for card in _cards(seen)]


def _cards(seen: Observed) -> list[Gpu]:
    listed = (seen["nvidia_smi"] or {}).get("gpus", [])
    cards = [Gpu(g["name"], Number(g["capability"])) if g["capability"] else gpus.identify(g["name"]) for g in listed]
    return list(dict.fromkeys(cards))


def _driver(seen: Observed) -> Number | None:
    listed = (seen["nvidia_smi"] or {}).get("gpus")
    # NVIDIA's forward-compatibility package puts a newer driver library over the kernel's.
    compat = re.search(
        r"/compat/.*libcuda\.so\.(\d{3}[\d.]+)$", seen["libraries"].get(DRIVER_LIBRARY, {}).get("path", "")
    )
    return Number(compat[1] if compat else listed[0]["driver"]) if listed else None


def _hardware(seen: Observed) -> Iterator[Finding]:
    smi = seen["nvidia_smi"]
    if smi and smi["gpus"]:
        if smi["exit_status"] != 0:
            yield error(
                "gpu",
                f"nvidia-smi failed for a GPU: {smi['complaint']}",
                "tell the machine's administrators",
                code="gpu-failed",
            )
        if seen["visible_gpus"] is not None and re.match(r"\s*(-|$|NoDevFiles)", seen["visible_gpus"]):
            fix = "ask for GPUs, with --gpus-per-node" if seen["job_id"] else "unset CUDA_VISIBLE_DEVICES"
            yield error("gpu", f"CUDA_VISIBLE_DEVICES={seen['visible_gpus']} hides every GPU", fix, code="gpus-hidden")
        if DRIVER_LIBRARY not in seen["libraries"]:
            message = f"the driver's library, {DRIVER_LIBRARY}, is not on the loader's path"
            yield error(
                "driver",
                message,
                "add its folder to LD_LIBRARY_PATH. In a container, use --nv or --gpus all",
                code="driver-library-missing",
            )
        return
    said = f"nvidia-smi says: {smi['complaint'] or 'nothing'}" if smi else "there is no nvidia-smi"
    if smi and "mismatch" in said:
        yield error(
            "driver",
            f"the driver was upgraded while the machine was running ({said})",
            "ask the administrators to restart the machine",
            code="driver-upgraded",
        )
    elif smi and smi["exit_status"] not in (0, 6, 9, 12):  # Those mean no devices, no driver, and no library.
        yield doubt("driver", f"hpcflow could not query the GPUs ({said})", "tell the machine's administrators")
    elif seen["job_id"]:
        yield error("gpu", f"this job has no GPU ({said})", "ask for one, with --gpus-per-node", code="job-without-gpu")
    else:
        yield doubt("gpu", f"this machine shows no GPU ({said}), but compute nodes may still have GPUs", _ON_A_NODE)


def _no_tensorflow(seen: Observed, machine: Combination) -> Finding:
    here = replace(machine, python=Number(re.sub(r"[^\d.].*", "", seen["python"])))
    fitting = solver.releases_that_fit(here)[True]
    fix = "activate the environment or load the module that has TensorFlow"
    if fitting:
        newest = Combination(fitting[-1], "and-cuda" if fitting[-1] >= tables.FIRST_WITH_EXTRA else "gpu")
        fix += f". Or run: pip install '{newest.requirement}'"
    return doubt("python", f"TensorFlow is not installed for {seen['executable']}", fix)


def _installed(seen: Observed, machine: Combination) -> Combination:
    described = seen["tensorflow"]
    version = numbers.parse("tensorflow", described["version"])
    if not described["cuda_build"]:
        return replace(machine, tensorflow=version, package="cpu")
    build = installed_build(version, described)
    nightly = is_nightly(" ".join([described["version"], *described.get("packages", [])]))
    cudnn = _cudnn(seen, build) if build else None
    return replace(machine, tensorflow=version, installed_build=build, cudnn=cudnn, nightly=nightly)


def _with_horovod(seen: Observed, installed: Combination) -> Combination:
    packages = seen["packages"]
    keras = packages.get("tf-keras") or packages.get("keras")
    if "horovod" not in packages:
        return installed
    return replace(
        installed, horovod=numbers.parse("horovod", packages["horovod"]), keras=keras and numbers.parse("keras", keras)
    )


def _cudnn(seen: Observed, build: Build) -> Number | None:
    """Of the very file that would be loaded."""
    path = seen["libraries"].get(f"libcudnn.so.{build.cudnn[0]}", {}).get("path", "")
    if "/nvidia/cudnn/" in path:
        text = next((version for name, version in seen["packages"].items() if name.startswith("nvidia-cudnn")), "")
    else:
        text = path.partition("libcudnn.so.")[2]
    return numbers.parse("cudnn", text) if text[:1].isdecimal() else None


def _missing(seen: Observed, build: Build) -> list[str]:
    found, wanted = seen["libraries"], list(build.libraries)
    for name in wanted:  # Grows, as a library brings needs of its own.
        wanted += [need for need in found.get(name, {}).get("needs", []) if need not in wanted]
    return [name for name in wanted if name not in found and name != DRIVER_LIBRARY]


def _libraries(seen: Observed, installed: Combination, missing: list[str], site: Site | None) -> Iterator[Finding]:
    build = installed.build
    assert build and installed.tensorflow
    if missing and set(missing) <= set(seen["wheel_libraries"]):
        folders = ":".join(dict.fromkeys(seen["wheel_libraries"][name] for name in missing))
        fix = (
            "the libraries are installed, but TensorFlow does not look in their folders. "
            f"Run: export LD_LIBRARY_PATH={folders}:$LD_LIBRARY_PATH"
        )
    elif installed.tensorflow >= tables.FIRST_WITH_EXTRA and installed.tensorflow.minor in tables.builds():
        fix = f"pip install '{replace(installed, package='and-cuda').requirement}'"
    else:
        needs = {f"cuDNN {build.cudnn}" if "cudnn" in name else f"CUDA {build.cuda}" for name in missing}
        fix = _site_fix(site, installed) or f"load or install {' and '.join(sorted(needs))}"
    for part in ("cuda", "cudnn"):
        if names := [name for name in missing if name.startswith("libcudnn") == (part == "cudnn")]:
            message = f"TensorFlow {installed.tensorflow} cannot find {', '.join(names)}, so {consequence(installed)}"
            yield error(part, message, fix, code="library-missing")
    for name in build.libraries:
        library = seen["libraries"].get(name)
        if library and library["soname"] not in (name, None):
            message = f"{name} is only a link to {library['soname']}, whose interface may differ"
            yield warning("cuda", message, f"use CUDA {build.cuda}")


def _site_fix(site: Site | None, installed: Combination) -> str | None:
    if not (site and site.modules.system != "none"):
        return None
    nodes = [node for node in site.node_types.values() if node.gpus]
    here = on_site.set_up(
        site, Combination(tensorflow=installed.tensorflow, gpu=installed.gpu, driver=installed.driver)
    )
    working = on_site.alternative(site, here, nodes)
    return on_site.fix_in_words(site, here, working) if working else None


def _nvml(seen: Observed, installed: Combination) -> Iterator[Finding]:
    """The probe of an older run folder did not look for it."""
    assert installed.tensorflow
    if (
        seen.get("nvml") is False
        and DRIVER_LIBRARY in seen["libraries"]
        and installed.tensorflow >= tables.FIRST_TO_NEED_NVML
    ):
        message = (
            f"TensorFlow {installed.tensorflow} cannot find libnvidia-ml.so.1, so it sees no GPU and gives no warning"
        )
        fix = (
            "add its folder to LD_LIBRARY_PATH. In a container, use --nv, or NVIDIA_DRIVER_CAPABILITIES=compute,utility"
        )
        yield error("driver", message, fix, code="driver-library-missing")


def _xla(seen: Observed, installed: Combination) -> Iterator[Finding]:
    assert installed.tensorflow
    lacking = [name for name, path in seen["xla"].items() if not path]
    if lacking:
        nvcc = seen["nvcc"]
        if nvcc and nvcc["libdevice"]:
            fix = f"export XLA_FLAGS=--xla_gpu_cuda_data_dir={nvcc['root']}"
        else:
            fix = "load a complete CUDA toolkit, and set XLA_FLAGS=--xla_gpu_cuda_data_dir to its folder"
        needed = installed.tensorflow >= tables.FIRST_TO_NEED_PTXAS
        use = "Keras's optimizers use" if needed else "only XLA uses"
        yield (warning if needed else note)("cuda", f"TensorFlow cannot find {' and '.join(lacking)}, which {use}", fix)
