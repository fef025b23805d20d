"""Which of a site's CUDA modules can compile Horovod's GPU code, and for which GPUs."""

import re
from collections.abc import Iterator

from hpcflow.compat import on_site, tables
from hpcflow.compat.numbers import Number
from hpcflow.compat.on_site import Setup
from hpcflow.findings import Finding, note, warning
from hpcflow.sites.schema import Site

_MOST_TRIED = 3


def settings(site: Site, setup: Setup) -> dict[str, tuple[str, ...]]:
    """For a Recipe. setup.sh tries the toolkits in turn, since only nvcc knows for sure what it takes."""
    kit, cards = _toolkit_of(setup), on_site.capabilities_of(site)
    known = kit and all(card and kit.oldest_gpu <= card <= kit.newest_gpu for card in cards)
    code = sorted({f"{card[0]}{card[1]}" for card in cards if card}) if known else []
    return {"toolkits": tuple(_toolkits(site, setup)[:_MOST_TRIED]), "gpu_code": tuple(code)}


def remarks(site: Site, setup: Setup) -> Iterator[Finding]:
    """On building Horovod for several GPUs."""
    if setup.stack.build in ("site", "conda") or site.modules.system == "none":  # It may have a Horovod, or an nvcc.
        return
    modules, gcc, wanted = _toolkits(site, setup), _gcc_of(site), _toolkit_of(setup)
    if wanted and not modules:
        message = (
            f"the site file of {site.title} lists no module of CUDA {wanted.release[0]}. Without its nvcc, Horovod "
            "is built without NCCL, and gradients go through host memory"
        )
        yield warning(
            "horovod", message, "list such a module under modules.available in the site file, or use --engine tf"
        )
    elif modules and gcc and (kit := _toolkit_in(modules[0])) and gcc > kit.newest_gcc:
        message = (
            f"the nvcc of {modules[0]} refuses GCC {gcc}, so Horovod gets NCCL only if the system's own g++ is "
            f"{kit.newest_gcc} or older"
        )
        yield note("horovod", message)


def _toolkit_of(setup: Setup) -> tables.Toolkit | None:
    cuda = setup.versions.cuda or (setup.versions.build and setup.versions.build.cuda)
    return tables.toolkit(cuda) if cuda else None


def _toolkit_in(module: str) -> tables.Toolkit | None:
    version = on_site.version_of(module, "cuda")
    return tables.toolkit(version) if version else None


def _toolkits(site: Site, setup: Setup) -> list[str]:
    """Those that take the site's GCC come first, and of them the nearest to TensorFlow's own."""
    if own := [name for name in setup.stack.cuda_modules if on_site.version_of(name, "cuda")]:
        return own
    wanted, gcc, cards = _toolkit_of(setup), _gcc_of(site) or 0, list(filter(None, on_site.capabilities_of(site)))
    merits = {
        name: (gcc > kit.newest_gcc, abs(kit.release[1] - wanted.release[1]))
        for name in on_site.modules_of(site, "cuda")
        if wanted and (kit := _toolkit_in(name)) and kit.release[0] == wanted.release[0]
        if all(card >= kit.oldest_gpu for card in cards)
    }
    return sorted(merits, key=merits.__getitem__)


def _gcc_of(site: Site) -> int | None:
    """As the names of the compiler's and the MPI's modules give it away."""
    names = " ".join([*site.modules.first, *site.mpi.modules])
    found = re.findall(r"(?i)\b(?:gcc(?:core|-native)?|gnu)[/-]?(\d+)", names)
    return Number(found[-1])[0] if found else None
