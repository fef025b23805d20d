"""What the report says of one run."""

import math
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

from hpcflow.diagnosis.of_run import diagnose_run
from hpcflow.results import efficiency, names
from hpcflow.results.metrics import Metrics
from hpcflow.results.reading import POSITIONS
from hpcflow.results.summary import notes_on, summary
from hpcflow.results.table import Line, Row
from hpcflow.runs.folder import read_json
from hpcflow.slurm.times import in_words
from hpcflow.worker.format import records

_SCRIPT_LIMIT_BYTES = 2**20
_HEADLINES = 4
UNKNOWN = "\N{EN DASH}"


def shown(name: str, value: float) -> str:
    """A metric, for people."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    if names.is_share(name) and 0 <= value <= 1:
        return f"{value:.2%}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def _duration(seconds: float) -> str:
    return in_words(timedelta(seconds=seconds)) if seconds >= 1 else "under a second"


class RunContent:
    def __init__(self, name: str, index: int, metrics: Metrics, line: Line) -> None:
        """`line` is its line of the summary by run."""
        settings = ", ".join(f"{key}={text}" for key, text in (metrics.folder.plan.settings or {}).items())
        self.short_name, self.name = name, f"{name} ({settings})" if settings else name
        self.index, self.metrics = index, metrics
        self.folder, self.result = metrics.folder, metrics.result
        self.row: Row = {name: value for name, value in line.own.items() if value is not None}
        self.last = {name: value for name, value in metrics.last.items() if value is not None}
        self.workers = summary([metrics], "worker").lines
        self.diagnosis = diagnose_run(metrics)

    @property
    def metric_names(self) -> list[str]:
        """With those that differ between workers, and so have no value for the run."""
        return sorted((name for name in self.metrics.last if name not in POSITIONS), key=names.by_interest)

    @property
    def headlines(self) -> dict[str, str]:
        quality = [name for name in self.metric_names if names.is_quality(name) and name in self.last]
        chosen = [*quality[:_HEADLINES], *self.last.keys() & {"examples_per_second"}]
        return {name: shown(name, self.last[name]) for name in chosen}

    @property
    def use(self) -> dict[str, tuple[float, str]]:
        """What it took, as a number and as text."""
        forms: dict[str, tuple[str, Callable[[float], str]]] = {
            "seconds": ("run time", _duration),
            "queue_seconds": ("in the queue", _duration),
            "gpu_utilisation": ("GPU busy", "{:.0%}".format),
            "core_hours": ("core-hours", efficiency.amount),
            "gpu_hours": ("GPU-hours", efficiency.amount),
            "cost": (f"cost, {self.row.get('cost_unit')}", efficiency.amount),
        }
        row = self.row
        if self.result.state == "running" and row.get("seconds", 0) < records.HEARTBEAT_SECONDS:
            forms = {"queue_seconds": forms["queue_seconds"]}  # Its workers have not yet written down their time.
        return {label: (row[name], form(row[name])) for name, (label, form) in forms.items() if row.get(name)}

    @property
    def notes(self) -> list[str]:
        """Those that the diagnosis does not give."""
        told = [*(self.result.attempt.notes if self.result.attempt else ()), *notes_on(self.metrics)]
        said = self.diagnosis.message if self.diagnosis.cause != "none" else ""
        return [note for note in told if note not in said]

    def attempts(self) -> Iterator[dict[str, str]]:
        """Each start of the job, if there were several."""
        attempts, used = self.folder.attempts(), {part.attempt.number: part for part in self.metrics.parts}
        for attempt in attempts if len(attempts) > 1 else ():
            statuses = [read_json(attempt.worker(rank) / records.STATUS) or {} for rank in range(attempt.workers or 0)]
            states = {str(status.get("state")) for status in statuses}
            ending = next((one for one in ("failed", "interrupted", "stopped", "completed") if one in states), "lost")
            part = used.get(attempt.number)
            yield {
                "attempt": str(attempt.number),
                "job": attempt.job_id or UNKNOWN,
                "started (UTC)": _moment(attempt.started),
                "workers": str(attempt.workers or UNKNOWN),
                "outcome": self.result.state
                if attempt == self.result.attempt
                else ending + ", requeued" * attempt.requeued,
                "its figures": "are not shown, as the training began anew"
                if part is None
                else "count up to {} {}".format(*part.last)
                if part.last
                else "count",
            }

    @property
    def stack(self) -> dict[str, str]:
        """What rank 0 found on its node, or else what was planned."""
        plan, attempt = self.folder.plan, self.result.attempt
        seen = (attempt and read_json(attempt.worker(0) / records.PROBE)) or {}
        cards = (seen.get("nvidia_smi") or {}).get("gpus") or []
        found = {"python": seen.get("python"), **seen.get("packages", {})}
        commit = plan.script and plan.script.git_commit
        size = plan.nodes, plan.workers_per_node, plan.gpus_per_node
        if attempt and attempt.nodes and attempt.workers:  # job.txt may have been edited.
            size = attempt.nodes, math.ceil(attempt.workers / attempt.nodes), attempt.gpus_per_node
        stack = {
            "folder": self.folder.path,
            "site": plan.site_title,
            "engine": plan.engine,
            "size": "nodes: {}; on each, workers: {}, GPUs: {}".format(*size),
            "modules": " ".join(seen.get("modules") or plan.modules),
            **(found if seen else {"tensorflow (planned)": plan.recipe.tensorflow}),
            "GPU": cards and f"{cards[0]['name']}, driver {cards[0]['driver']}",
            "commit": commit and commit + " with changes" * bool(plan.script and plan.script.git_dirty),
            "rates": plan.rates and plan.rates.note,
        }
        return {name: str(value) for name, value in stack.items() if value}

    @property
    def job_script(self) -> str:
        with self.folder.job_script.open("rb") as file:
            return file.read(_SCRIPT_LIMIT_BYTES).decode(errors="replace")


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}" if 0 < seconds < 2**35 else UNKNOWN
