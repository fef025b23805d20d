"""What a job would be, when it might start and what it could cost. Nothing is written or submitted."""

from dataclasses import dataclass
from datetime import timedelta

from hpcflow import places
from hpcflow.lifecycle.after import After
from hpcflow.planning.plan import Plan
from hpcflow.results.efficiency import amount, price
from hpcflow.slurm.times import format_time


@dataclass(frozen=True)
class DryRun:
    """The result of `run(..., dry_run=True)`. A value is `None` if hpcflow cannot find it out.

    Attributes
    ----------
    script
        The text of the batch script.
    expected_start
        The time at which Slurm expects the job to start.
    cost
        The cost of one attempt that runs until its time limit.
    greatest_cost
        The cost if the job is also requeued as many times as it is allowed to be.
    cost_unit
        The unit of both costs.
    """

    script: str
    expected_start: str | None
    cost: float | None
    greatest_cost: float | None
    cost_unit: str | None
    _lines: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n".join([self.script, *self._lines])


def of(plan: Plan, script: str, ssh: str | None, after: After | None) -> DryRun:
    if after:
        after.check_same_queue(plan, ssh)
    start, in_words = places.scheduler_named(plan.scheduler).likely_start(script, ssh)
    waits = f", and not before {after.found.shell_path} has completed" if after else ""
    lines = [f"Likely start: {in_words}{waits}."]
    cost = most = None
    if plan.time_limit_minutes:
        hours, gpus = plan.time_limit_minutes / 60, plan.nodes * plan.gpus_per_node
        whole = "exclusive" in plan.directives
        cores = plan.nodes * plan.node.cpus if whole else plan.workers * int(plan.directives.get("cpus-per-task", 0))
        parts = [
            f"{amount(hours * count)} {what}-hours" for what, count in {"core": cores, "GPU": gpus}.items() if count
        ]
        if plan.rates:
            cost = price(plan, hours, plan.nodes, cores, gpus)
            most = cost * (1 + plan.max_requeues)
            parts.insert(0, f"{amount(cost)} {plan.rates.unit}" + (f" ({plan.rates.note})" if plan.rates.note else ""))
        else:
            parts.append(f"at a price that the site file of {plan.site_title} does not give")
        limit = format_time(timedelta(minutes=plan.time_limit_minutes))
        lines.append(f"Greatest cost, at its time limit of {limit}: {', '.join(parts)}.")
        if plan.max_requeues:
            total = (
                f"{amount(most)} {plan.rates.unit}" if most and plan.rates else f"{1 + plan.max_requeues} times that"
            )
            lines.append(f"If it is requeued all {plan.max_requeues} times that --max-requeues allows: {total}.")
    else:
        lines.append("Greatest cost: none, because this job is not charged.")
    return DryRun(
        script, start, cost, most, plan.rates.unit if plan.rates else None, (*lines, "Nothing was submitted.")
    )
