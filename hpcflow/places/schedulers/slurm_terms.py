"""What Slurm adds to a Plan and to its scripts."""

import re
from collections.abc import Iterator

from hpcflow.bash import quoting
from hpcflow.bash.templates import joined, piece
from hpcflow.compat.recipes import MPICH_WHEEL_UNDER_SRUN
from hpcflow.findings import Finding, note, warning
from hpcflow.planning import landing, launchers, node_disks
from hpcflow.planning.directives import directives, is_small
from hpcflow.planning.plan import Plan
from hpcflow.planning.planner import Draft, Planner, Shell, Terms
from hpcflow.planning.remarks import reason
from hpcflow.planning.resources import named_partitions
from hpcflow.sites.schema import Site
from hpcflow.slurm.times import format_time

_FINDING_THE_FOLDER = [
    '''[[ -e plan.json ]] || cd "$(dirname "$(squeue --noheader --jobs="${SLURM_JOB_ID:?}" --format=%o)")"''',
    """[[ -e plan.json ]] || { echo "error: go to the run folder, and submit job.txt from there" >&2; exit 1; }""",
]
_TOO_OFTEN = (
    '((${SLURM_RESTART_COUNT:-0} <= max_requeues)) || fail "the job was requeued more than $max_requeues times"'
)
# From 22.05 to 23.11, srun did not take --cpus-per-task from sbatch.
_SRUNS_CORES = "[[ -z $SLURM_CPUS_PER_TASK ]] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK"


def lines(asked: dict[str, str]) -> list[str]:
    return [quoting.directive(name, value) for name, value in asked.items()]


def _counting_gpus_by_node(site: Site, findings: list[Finding]) -> Site:
    """Open MPI starts its daemons as a step on all nodes but one, and Slurm refuses that the whole job's --gpus."""
    if "{total}" not in site.gpu_request.get("gpus", ""):
        return site
    forms = {key: form for key, form in site.gpu_request.items() if key != "gpus"}
    forms["gpus-per-node"] = site.gpu_request["gpus"].replace("{total}", "{per_node}")
    message = "Open MPI's mpiexec cannot start in a job that asks with --gpus, so this one asks with --gpus-per-node"
    findings.append(warning("site", message, "change gpu_request in the site file"))
    return site.model_copy(update={"gpu_request": forms})


def _on_the_share(draft: Draft, asked: dict[str, str]) -> Iterator[Finding]:
    request, shape, offer = draft.request, draft.shape, draft.offer
    if is_small(request, shape) and not request.cpus_per_task and int(asked["cpus-per-task"]) < offer.share(shape):
        message = (
            f"the job asks for {asked['cpus-per-task']} CPUs for each worker, and at most sites memory goes with them"
        )
        yield note("limits", message, "for more, give --cpus-per-task or --mem")
    able = landing.partitions(request, draft.site, shape, offer)
    if unable := [name for name in named_partitions(request.partition, draft.site) if name not in able]:
        yield warning("limits", f"the partition {', '.join(unable)} cannot take such a job, so it is left out")


class SlurmTerms(Planner):
    ignores = ()
    usual_parallel = 8

    def terms(self, draft: Draft) -> Terms:
        request, site, mpi, launcher = draft.request, draft.site, draft.mpi, launchers.under_slurm(draft.mpi)
        variables, findings = dict[str, str](), list[Finding]()
        if launcher.kind == "srun" and mpi and mpi.from_wheel and mpi.family == "mpich":
            variables |= {name: site.variables.get(name, value) for name, value in MPICH_WHEEL_UNDER_SRUN.items()}
        if not draft.shape.gpus_per_node:
            variables["CUDA_VISIBLE_DEVICES"] = ""  # A node may have GPUs that belong to other jobs.
        if request.time and re.fullmatch(r"\d+:\d+", request.time):
            limit = format_time(draft.shape.time)
            message = f"to Slurm, --time {request.time} is minutes and seconds, so the limit is {limit}"
            findings.append(warning("limits", message, f"for hours and minutes, use --time {request.time}:00"))
        if launcher.kind == "openmpi" and draft.shape.nodes > 1 and draft.shape.gpus_per_node:
            site = _counting_gpus_by_node(site, findings)
        chooser = "the site routes jobs itself; " if site.routes_jobs else ""
        reasons = {
            "partition": reason(request.partition, f"{chooser}{draft.offer.name} fits"),
            "time": reason(request.time, "the site's default"),
        }
        named = {"job-name": draft.job_name, "account": draft.account}
        asked = directives(request, site, draft.shape, draft.offer, named, launcher.kind)
        findings += _on_the_share(draft, asked)
        requeues = 10 if request.max_requeues is None else request.max_requeues
        return Terms(launcher, asked, variables, reasons, findings, requeues)

    def shell(self, plan: Plan) -> Shell:
        advice = ["In this folder, run `bash setup.sh` once on the login node, then `sbatch job.txt`."]
        if "gpus" in plan.directives:
            advice.append("This site counts --gpus over the whole job, so change it whenever you change --nodes.")
        gpus = f"${{SLURM_GPUS_ON_NODE:-{plan.gpus_per_node}}}" if plan.gpus_per_node else "0"
        own = piece("slurm/start.sh.j2", max_requeues=plan.max_requeues, may_grow=int(plan.task.grows), gpus=gpus)
        before_launch = {"srun": [_SRUNS_CORES], "openmpi": piece("slurm/open_mpi.sh").splitlines()}
        can_move = plan.environment.installs  # Only one that hpcflow fills is known to work in another folder.
        copying = node_disks.functions() if can_move else ""
        return Shell(
            lines(plan.directives),
            advice,
            _FINDING_THE_FOLDER,
            start=joined(own, piece("slurm/watch_start.sh"), copying, piece("claim.sh.j2", holding=[])).rstrip(),
            started=[f'{_TOO_OFTEN} "hpcflow resume"'],
            before_launch=before_launch.get(plan.variables["HPCFLOW_LAUNCHER"], []),
            waiting=['watch_start "$1" &'],
            ending=['((!failed)) || requeue "$saved"'],
            entered=[node_disks.JOB_LINE] if can_move else [],
            after_setup=node_disks.ahead() if can_move else [],
        )

    def sweep_script(self, plan: Plan, points: int, parallel: int, alike: bool) -> str:
        if not alike:
            what = (
                "# A scaling study. Its points differ in size, so they are no job array. Submit all with: bash job.txt"
            )
            return joined(["#!/bin/bash", what, piece("strict.sh"), piece("slurm/sizes.sh")])
        array = {"array": f"0-{points - 1}%{parallel}", "output": "slurm-%A.out"}
        what = f"# A sweep of {points} points. Each is a run folder, and its job.txt does the work."
        return joined(
            ["#!/bin/bash", *lines(plan.directives | array)], [what, piece("strict.sh"), piece("slurm/array.sh")]
        )
