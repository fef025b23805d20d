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
    "modules": "Could you mend this module, or tell me which to load in its place?",
    "build": "Could you tell me why this fails on the login node, and how you would have it installed?",
    "gpu": "Could you check the node, or tell me how a job gets a working GPU?",
    "signal": "Could you tell me whether sbatch's --signal is passed on here?",
}
_ABOUT_RANKS = "Could you tell me which MPI, launcher and network a job of several nodes is to use?"


def cost(candidate: Candidate) -> str:
    try:
        plan = candidate.plan
    except HpcflowError:
        return "Nothing is submitted until the site allows a job, and its cost is said first."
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
        f"{', '.join(parts)}. A site that works takes one job, for a few minutes."
    )


def admitted(plan: Plan) -> str:
    shown = ("account", "partition", "qos", "constraint", "nodes", "gres", "gpus", "gpus-per-node")
    return "Slurm takes " + " ".join(f"--{name}={plan.directives[name]}" for name in shown if name in plan.directives)


def storage(seen: dict[str, str]) -> str:
    return f"{seen.get('cache')}" + (f" has {int(seen['free']) / 1e9:.0f} GB free" if "free" in seen else "")


def gpus(trial: Trial) -> tuple[State, str]:
    devices = [str(facts["device"]) for facts in trial.facts]
    if not trial.folder.plan.gpus_per_node:
        return "works", "the site has none, and a convolution is right on the CPU"
    if "CPU" in devices:
        return "cannot tell", "the trial ran on CPUs, as HPCFLOW_ALLOW_CPU lets it"
    if any(device.startswith("pretend") for device in devices):
        return "cannot tell", "TensorFlow loads its CUDA and each rank claims a card, but the cards are pretend"
    cards = [card for seen in trial.of_ranks(records.PROBE) for card in (seen.get("nvidia_smi") or {}).get("gpus", [])]
    kinds = ", ".join(sorted({f"{card['name']} (driver {card['driver']})" for card in cards}))
    return "works", f"a convolution is right on each of {len(devices)} cards" + f": {kinds}" * bool(kinds)


def ranks(trial: Trial) -> tuple[State, str]:
    plan, hosts = trial.folder.plan, sorted({str(status.get("host")) for status in trial.of_ranks(records.STATUS)})
    launcher = " ".join(word for word in plan.launcher[:2] if word == plan.launcher[0] or word.startswith("--mpi"))
    message = f"{plan.workers} joined on {' and '.join(hosts)}, started by {launcher}"
    return ("works", message) if plan.nodes > 1 else ("cannot tell", f"{message}; the site gives a job only one node")


def allreduce(trial: Trial, why_no_nccl: str | None) -> tuple[State, str, str | None]:
    facts = trial.facts
    if len(facts) == 1:
        return "cannot tell", "there is only one rank", None
    transport, speed = facts[0].get("transport", "MPI"), min(one["allreduce_mb_per_second"] for one in facts)
    message = f"right on every rank, by {transport}, at {speed:,.0f} MB of gradients a second"
    if transport == "NCCL" or not str(facts[0]["device"]).startswith("GPU"):
        built = {True: "; Horovod has NCCL, for real GPUs"}.get(facts[0].get("nccl_built", False), "")
        return "works", message + built * (transport != "NCCL"), None
    fix = "for NCCL, list a CUDA module with nvcc in modules.available, and remove the environment"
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
        *([f"It said:\n{textwrap.indent(said.strip(), '    ')}"] if said.strip() else []),
        *(["Out of service are:", *out_of_service] if out_of_service else []),
        *([f"Tried in vain: {'; '.join(list(dict.fromkeys(tried))[:8])}."] if tried else []),
        _QUESTIONS.get(rung, _ABOUT_RANKS),
    ]
    return "\n".join(parts)
