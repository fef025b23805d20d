"""Why a job is waiting, in plain words. The codes are those of squeue's manual."""

import re

_REASONS = {
    "Priority": "other jobs are ahead of it",
    "Resources": "it is next in the queue, and is waiting for free nodes",
    "DependencyNeverSatisfied": "the job that it waits for has failed, so it will never start",
    "Dependency": "it waits for another job to finish",
    "BeginTime": "it is not allowed to start yet, which is normal just after a requeue",
    "JobHeldUser": "you have put it on hold. Release it with `scontrol release`",
    "JobHeldAdmin": "an administrator has put it on hold",
    "JobArrayTaskLimit": "the sweep is already running as many points as --parallel allows",
    "Partition(Down|Inactive)": "its partition is closed for now",
    "Partition(Time|Node)Limit|PartitionConfig": "it asks for more than its partition allows, so it may never start",
    "ReqNodeNotAvail.*|NodeDown|Nodes required.*": "nodes that it needs are down, or reserved for maintenance",
    "Reservation": "its reservation has not begun",
    "Invalid(Account|QOS)": "its account or QOS is not valid, so it will not start",
    "(Assoc|QOS).*(Minutes|Billing).*": "the project has too little of its allocation left",
    "(Assoc|QOS).*PerJob.*": "it asks for more than one job may have, so it may never start",
    "(Assoc|QOS).*": "you or your project have reached a limit on what can run at the same time",
    "Licenses": "it waits for a software licence",
    "Cleaning": "Slurm is still cleaning up after its last attempt",
}


def in_plain_words(reason: str) -> str:
    words = next((words for code, words in _REASONS.items() if re.fullmatch(code, reason)), None)
    if reason == "None":
        return "Slurm has not looked at it yet"
    return f"{words} ({reason})" if words else f"Slurm's reason is {reason}"
