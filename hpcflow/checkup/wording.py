"""What the doctor says of its cost, of each rung that holds, and to the help desk."""

import textwrap
from datetime import datetime

from hpcflow.checkup.allocation import MOST_JOBS
from hpcflow.checkup.candidate import Candidate
from hpcflow.checkup.login import Login
from hpcflow.checkup.report import State
from hpcflow.checkup.search import Failure
from hpcflow.checkup.trials import Trial
from hpcflow.findings import HpcflowError
from hpcflow.planning.plan import Plan
from hpcflow.results import efficiency
from hpcflow.slurm.inventory import Inventory
from hpcflow.worker.format import records

_QUESTIONS = {
    "account": "Could you tell me why Slurm refuses this job, or let my account run it?",
    "modules": "Could you fix this module, or tell me which module to load instead?",
    "build": "Could you tell me why this fails on the login node, and how I should install it?",
    "gpu": "Could you check the node, or tell me how a job gets a working GPU?",
    "signal": "Could you tell me whether sbatch's --signal reaches a job's processes on this cluster?",
}
_ABOUT_RANKS = "Could you tell me which MPI, launcher and network a job on several nodes should use?"


def cost(candidate: Candidate) -> str:
    try:
        plan = candidate.plan
    except HpcflowError:
        return "The site file does not allow a job yet. The doctor will show the cost before it submits one."
    minutes = plan.time_limit_minutes or 0
    hours, gpus = MOST_JOBS * minutes / 60, plan.nodes * plan.gpus_per_node
    cores = plan.workers * int(plan.directives["cpus-per-task"])
    parts = [
        f"{efficiency.amount(hours * count)} {kind}-hours" for kind, count in (("GPU", gpus), ("core", cores)) if count
    ]
    if plan.rates:
        parts.append(
            f"about {efficiency.amount(efficiency.price(plan, hours, plan.nodes, cores, gpus))} {plan.rates.unit}"
        )
    return (
        f"At most {MOST_JOBS} jobs of {minutes} minutes, on {plan.nodes} of {plan.site_title}'s nodes: "
        f"{', '.join(parts)}. If everything works, the doctor needs one job, for a few minutes."
    )


def admitted(plan: Plan) -> str:
    shown = ("account", "partition", "qos", "constraint", "nodes", "gres", "gpus", "gpus-per-node")
    return "Slurm accepts " + " ".join(f"--{name}={plan.directives[name]}" for name in shown if name in plan.directives)


def storage(seen: dict[str, str]) -> str:
    return f"{seen.get('cache')}" + (f" has {int(seen['free']) / 1e9:.0f} GB free" if "free" in seen else "")


def gpus(trial: Trial) -> tuple[State, str]:
    devices = [str(facts["device"]) for facts in trial.facts]
    if not trial.folder.plan.gpus_per_node:
        return "works", "the site has no GPUs, and a convolution is correct on the CPU"
    if "CPU" in devices:
        return "cannot tell", "the trial ran on CPUs, because HPCFLOW_ALLOW_CPU is set"
    if any(device.startswith("pretend") for device in devices):
        return "cannot tell", "TensorFlow loads its CUDA and each rank claims a GPU, but the GPUs are simulated"
    cards = [card for seen in trial.of_ranks(records.PROBE) for card in (seen.get("nvidia_smi") or {}).get("gpus", [])]
    kinds = ", ".join(sorted({f"{card['name']} (driver {card['driver']})" for card in cards}))
    return "works", f"a convolution is correct on each of {len(devices)} GPUs" + f": {kinds}" * bool(kinds)


def ranks(trial: Trial) -> tuple[State, str]:
    plan, hosts = trial.folder.plan, sorted({str(status.get("host")) for status in trial.of_ranks(records.STATUS)})
    launcher = " ".join(word for word in plan.launcher[:2] if word == plan.launcher[0] or word.startswith("--mpi"))
    message = f"{plan.workers} ranks joined on {' and '.join(hosts)}, started by {launcher}"
    return (
        ("works", message)
        if plan.nodes > 1
        else ("cannot tell", f"{message}. The site allows only one node for each job")
    )


def allreduce(trial: Trial, why_no_nccl: str | None) -> tuple[State, str, str | None]:
    facts = trial.facts
    if len(facts) == 1:
        return "cannot tell", "there is only one rank", None
    transport, speed = facts[0].get("transport", "MPI"), min(one["allreduce_mb_per_second"] for one in facts)
    message = f"correct on every rank, over {transport}, at {speed:,.0f} MB of gradients a second"
    if transport == "NCCL" or not str(facts[0]["device"]).startswith("GPU"):
        built = {True: ". Horovod has NCCL, which it will use on real GPUs"}.get(facts[0].get("nccl_built", False), "")
        return "works", message + built * (transport != "NCCL"), None
    fix = "to use NCCL, list a CUDA module that has nvcc in modules.available. Then remove the environment"
    return "works", f"{message}, through host memory {why_no_nccl or ''}".strip(), fix if transport == "MPI" else None


def note(login: Login, live: Inventory, rung: str, failure: Failure, tried: list[str]) -> str:
    who = login.script('echo "$(id -un) on $(hostname)"').stdout.strip()
    said = "\n".join(line[:300] for line in failure.said.strip().splitlines()[-12:])
    reasons = ["sinfo", "--noheader", "--list-reasons", "--format=    %N: %E"]
    out_of_service = login.call(reasons).stdout.splitlines()[:6] if rung == "account" else []
    parts = [
        f"I am {who} (Slurm {live.settings.get('SLURM_VERSION')}), and want to train with TensorFlow on two nodes.",
        f"At {datetime.now().astimezone():%Y-%m-%d %H:%M %Z}, {failure.message}",
        *([f"The command:\n    {failure.command}"] if failure.command else []),
        *([f"Its output:\n{textwrap.indent(said.strip(), '    ')}"] if said.strip() else []),
        *(["These nodes are out of service:", *out_of_service] if out_of_service else []),
        *([f"Tried without success: {'; '.join(list(dict.fromkeys(tried))[:8])}."] if tried else []),
        _QUESTIONS.get(rung, _ABOUT_RANKS),
    ]
    return "\n".join(parts)
