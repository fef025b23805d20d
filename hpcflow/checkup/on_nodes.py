"""The rungs that need compute nodes: a GPU, the ranks and their allreduce, and the warning signal."""

import re
from collections.abc import Iterator
from dataclasses import replace

from hpcflow.checkup import admission, software
from hpcflow.checkup.candidate import Candidate, Change
from hpcflow.checkup.search import Failure
from hpcflow.checkup.trials import Trial, Trials
from hpcflow.compat.on_site import version_of
from hpcflow.diagnosis.of_probe import examine_worker
from hpcflow.discovery.hardware import is_name
from hpcflow.sites.modules import Catalogue
from hpcflow.sites.schema import PLUGIN_OF_FAMILY
from hpcflow.worker.format import records

JOINED = 3  # the height of a trial whose ranks have found each other
_INTERFACE_VARIABLES = {
    "mpich": ("UCX_NET_DEVICES", "FI_TCP_IFACE", "HYDRA_IFACE"),
    "openmpi": ("UCX_NET_DEVICES", "OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_oob_tcp_if_include"),
}
_ABOUT_THE_NETWORK = re.compile(r"IFACE|IFNAME|NET_DEVICES|if_include|if_exclude|_HCA|PROVIDER|_TLS$")


def try_gpus(trials: Trials, candidate: Candidate) -> Failure | None:
    """Each rank by itself, with no MPI, so that nothing else can be at fault."""
    trial = trials.run(candidate, "alone")
    if isinstance(trial, Failure):
        return trial
    if not any(trial.of_ranks(records.STATUS)):
        return trial.failure(candidate.site, "start")
    for rank, facts in enumerate(trial.facts if candidate.plan.gpus_per_node else []):
        if facts.get("device") == "CPU" and not facts.get("cpu_allowed"):
            return _without_gpu(trial, candidate, rank)
    wrong = any(facts.get("checks", {}).get("convolution") is False for facts in trial.facts)
    return trial.failure(candidate.site, "libraries", 2, "a convolution gave wrong numbers" if wrong else None)


def _without_gpu(trial: Trial, candidate: Candidate, rank: int) -> Failure | None:
    seen, host = trial.of_ranks(records.PROBE)[rank], trial.of_ranks(records.STATUS)[rank].get("host")
    smi, attempt = seen.get("nvidia_smi") or {}, trial.folder.latest()[1]
    if not seen.get("visible_gpus") and (smi.get("gpus") or "No devices" in str(smi.get("complaint"))):
        return trial.failure(candidate.site, "request", 1, f"the job could not see any GPU on {host}")
    if not smi.get("gpus"):
        said = smi.get("complaint") or "there is no nvidia-smi"
        command = f"srun --nodelist={host} --gres=gpu:1 nvidia-smi"
        return Failure(f"NVIDIA's driver does not work on {host}: {said}", None, command, said, "driver", 1)
    report = attempt and examine_worker(attempt, rank, candidate.site)
    errors = [found.message for found in (report.findings if report else []) if found.severity == "error"]
    return trial.failure(candidate.site, "libraries", 2, ": ".join([f"TensorFlow sees no GPU on {host}", *errors[:1]]))


def gpu_alternatives(trials: Trials, catalogue: Catalogue, candidate: Candidate, failure: Failure) -> Iterator[Change]:
    if failure.sign == "storage":
        yield from software.other_storage(trials.login, candidate)
    if failure.sign == "start":
        yield from _without_variables(candidate, ".", together=True)
    if failure.sign in ("request", "libraries"):
        yield from _without_variables(candidate, r"CUDA|XLA|^TF_|^LD_|NVIDIA")
    if failure.sign == "request" or (failure.sign == "start" and re.search("(?i)gres|gpu", failure.message)):
        yield from admission.gpu_requests(candidate)
    if failure.sign == "libraries" or (failure.sign == "start" and "module " in failure.message):
        stack = candidate.stack
        for name in stack.cuda_modules:
            yield from list(software.other_versions(catalogue, candidate, name))[:2]
        for kind in ("cudnn", "cuda") if stack.build != "wheel" or stack.cuda_modules else ():
            offered = sorted((found, name) for name in catalogue.modules if (found := version_of(name, kind)))
            for _, name in [] if any(version_of(one, kind) for one in stack.cuda_modules) else offered[:-3:-1]:
                yield Change(
                    kind, f"{name} is loaded too", candidate.in_stack(cuda_modules=[*stack.cuda_modules, name])
                )
        yield from software.cuda_from_wheels(candidate)
        yield from software.other_stacks(candidate)


def try_ranks(trials: Trials, candidate: Candidate) -> Failure | None:
    trial = trials.run(candidate, "together")
    if isinstance(trial, Failure):
        return replace(trial, height=-1)
    if all("checks" in facts for facts in trial.facts):
        wrong = any(facts["checks"].get("allreduce") is False for facts in trial.facts)
        return trial.failure(candidate.site, "allreduce", JOINED, "the allreduce gave wrong numbers" if wrong else None)
    failure = trial.failure(candidate.site, "launch") or Failure("the ranks ended without a result")
    if not all(trial.of_ranks(records.STATUS)):
        return failure
    of_pmi = re.search(r"joined \d+ of|(?i:\bpmi[2x]?[ _:/])|direct launched", failure.message + failure.said)
    return replace(failure, sign="pmi", height=1) if of_pmi else replace(failure, sign="network", height=2)


def rank_alternatives(trials: Trials, plugins: list[str], candidate: Candidate, failure: Failure) -> Iterator[Change]:
    """Those that fit the failure first. None takes a new build."""
    uses_mpi, trial = candidate.plan.engine == "horovod", trials.latest
    starting = list(_ways_to_start(plugins, candidate)) if uses_mpi else []
    connecting = list(_ways_to_connect(trial, candidate, failure)) if trial else []
    if failure.sign in ("launch", "pmi"):
        yield from starting
        yield from _without_variables(candidate, "PMI|SLURM")
    elif failure.sign == "network":
        yield from connecting + starting
    elif failure.sign == "allreduce":
        yield from connecting


def last_resorts(catalogue: Catalogue, candidate: Candidate) -> Iterator[Change]:
    if candidate.plan.engine == "horovod":
        yield from list(software.other_mpis(catalogue, candidate))[:1]
    yield from software.other_engine(candidate)


def _ways_to_start(plugins: list[str], candidate: Candidate) -> Iterator[Change]:
    mpi = candidate.site.mpi
    if mpi.options:
        yield Change("options", f"{mpi.launcher} is not given {' '.join(mpi.options)}", {"mpi": {"options": []}})
    usual = PLUGIN_OF_FAMILY[mpi.family]
    known = [name for name in plugins if re.fullmatch(r"pmi2|pmix(_v\d+)?|cray_shasta", name)]
    for plugin in sorted(known, key=lambda name: (name != usual, not name.startswith(usual), name)):
        if (mpi.launcher, mpi.pmi) != ("srun", plugin) and (plugin.startswith(usual) or "_v" not in plugin):
            values = {"pmi": plugin} | ({} if mpi.launcher == "srun" else _switched_to("srun", candidate))
            yield Change("launcher", f"ranks are started by srun --mpi={plugin}", {"mpi": values})
    if mpi.launcher != "mpiexec":
        yield Change("launcher", "ranks are started by mpiexec", {"mpi": _switched_to("mpiexec", candidate)})


def _switched_to(launcher: str, candidate: Candidate) -> dict[str, object]:
    """One launcher's options mean nothing to another."""
    return {"launcher": launcher, **({"options": []} if candidate.site.mpi.options else {})}


def _ways_to_connect(trial: Trial, candidate: Candidate, failure: Failure) -> Iterator[Change]:
    site, with_nccl = candidate.site, any(facts.get("transport") == "NCCL" for facts in trial.facts)
    yield from _without_variables(candidate, _ABOUT_THE_NETWORK.pattern, together=True)
    had = trial.of_nodes("network")
    nodes = {node for node, _ in had}
    common = {name for _, name in had if is_name(name) and all((node, name) in had for node in nodes)}
    of_mpi = candidate.plan.engine == "horovod" and not (with_nccl and failure.sign == "allreduce")
    names = ["NCCL_SOCKET_IFNAME", *(_INTERFACE_VARIABLES[site.mpi.family] if of_mpi else ())]
    for network in sorted(common, key=lambda name: (not name.startswith(("hsn", "ib")), name))[:4]:
        yield Change("network", f"ranks communicate over {network}", {"variables": dict.fromkeys(names, network)})
    slower = {"NCCL_IB_DISABLE": "InfiniBand", "NCCL_P2P_DISABLE": "direct copies between GPUs"}
    for name, what in slower.items() if with_nccl else ():
        yield Change(name, f"NCCL does not use {what}, which is slower", {"variables": {name: "1"}})
    if with_nccl and candidate.plan.engine == "tf":
        yield Change("nccl", "gradients are sent without NCCL, which is slower", {"variables": {"HPCFLOW_NCCL": "0"}})
    yield from _without_variables(candidate, ".")


def _without_variables(candidate: Candidate, pattern: str, together: bool = False) -> Iterator[Change]:
    names = [name for name in candidate.site.variables if re.search(pattern, name)]
    for group in [[name] for name in names] + [names] * (together and len(names) > 1):
        yield Change(group[0], f"{' and '.join(group)} is not set", {"variables": dict.fromkeys(group, False)})


def try_warning(trials: Trials, candidate: Candidate) -> Failure | None:
    trial = trials.run(candidate, "warned")
    if isinstance(trial, Failure):
        return trial
    return trial.failure(candidate.site, "signal")


def warning_alternatives(plugins: list[str], candidate: Candidate) -> Iterator[Change]:
    """srun's tasks are signalled by Slurm, and mpiexec's through the batch shell."""
    for change in _ways_to_start(plugins, candidate) if candidate.plan.engine == "horovod" else ():
        if "launcher" in change.values["mpi"]:
            yield change
            return
