"""Names the cause of a failure, from Slurm's state, the supervisors' records and the logs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Diagnosis:
    """Why a job failed. docs/reference/failure-causes.md lists the causes."""

    cause: str
    message: str
    worker: int | None = None
    evidence: tuple[str, ...] = ()
    fix: str | None = None
    place: str | None = None  # the log and line of the evidence

    def __str__(self) -> str:
        who = "" if self.worker is None else f" (worker {self.worker})"
        what = "no fault found" if self.cause == "none" else self.cause
        lines = [f"{what}{who}: {self.message}", *([f"  in {self.place}:"] if self.place else [])]
        return "\n".join(
            [*lines, *(f"  | {line}" for line in self.evidence), *([f"  fix: {self.fix}"] * bool(self.fix))]
        )
