"""Why a job is waiting, in plain words. The codes are those of squeue's manual."""

import re

_REASONS = {
    "Priority": "other jobs are ahead of it",
    "Resources": "it is next, and waits for nodes to come free",
    "DependencyNeverSatisfied": "the job that it waits for has failed, so it will never start",
    "Dependency": "it waits for another job to finish",
    "BeginTime": "it may not start yet, as is usual just after a requeue",
    "JobHeldUser": "you have held it; `scontrol release` lets it go",
    "JobHeldAdmin": "an administrator has held it",
    "JobArrayTaskLimit": "as many of the sweep's points are running as --parallel allows",
    "Partition(Down|Inactive)": "its partition is closed for now",
    "Partition(Time|Node)Limit|PartitionConfig": "it asks for more than its partition allows, so it may never start",
    "ReqNodeNotAvail.*|NodeDown|Nodes required.*": "nodes that it needs are down, or reserved for maintenance",
    "Reservation": "its reservation has not begun",
    "Invalid(Account|QOS)": "its account or QOS is not valid, so it will not start",
    "(Assoc|QOS).*(Minutes|Billing).*": "the project has too little of its allocation left",
    "(Assoc|QOS).*PerJob.*": "it asks for more than one job may have, so it may never start",
    "(Assoc|QOS).*": "you or your project are at a limit on what may run at once",
    "Licenses": "it waits for a software licence",
    "Cleaning": "its last attempt is being cleared away",
}


def in_plain_words(reason: str) -> str:
    words = next((words for code, words in _REASONS.items() if re.fullmatch(code, reason)), None)
    if reason == "None":
        return "Slurm has not looked at it yet"
    return f"{words} ({reason})" if words else f"Slurm's reason is {reason}"
