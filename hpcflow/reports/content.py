"""What the report says of each run, and the charts that compare them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from hpcflow.diagnosis import Diagnosis
from hpcflow.diagnosis.of_run import diagnose_run
from hpcflow.lifecycle.outcome import Outcome
from hpcflow.reports.charts import COLOURS, Chart, Series
from hpcflow.results import efficiency, metrics
from hpcflow.results.summary import present, summary
from hpcflow.runs.folder import RunFolder, number, read_json
from hpcflow.slurm.times import in_words
from hpcflow.worker.format import records

Row = dict[str, Any]
_NOT_LEARNING = {"epoch", "step", "examples", "test_examples", "epoch_seconds", "examples_per_second"}
_MOST_CURVES = 6
_SCRIPT_LIMIT_BYTES = 2**20


@dataclass
class RunContent:
    name: str
    folder: RunFolder
    result: Outcome
    row: Row  # of the summary by run, without what is unknown

    def __post_init__(self) -> None:
        self.workers = present(summary([self.folder], "worker", [self.result]))
        self.diagnosis: Diagnosis = diagnose_run(self.folder, self.result)
        self.curve, self.x = present(summary([self.folder], "epoch", [self.result])), "epoch"
        if not self.curve and self.result.attempt:
            steps = metrics.thinned(metrics.logged(self.result.attempt.worker(0), self.folder.plan.task.users_code))
            self.x = "step" if steps and all("step" in record for record in steps) else "record"
            self.curve = steps

    @property
    def metric_names(self) -> list[str]:
        other = _NOT_LEARNING | {"workers", "record", "time", *(self.folder.plan.settings or ())}
        numeric = (name for row in self.curve for name, value in row.items() if isinstance(value, int | float))
        return [name for name in dict.fromkeys(numeric) if name not in other]

    def series(self, metric: str, label: str, colour: int) -> Series:
        rows = [row for row in self.curve if metric in row and math.isfinite(row[metric])]
        return Series(label, [row[self.x] for row in rows], [row[metric] for row in rows], colour)

    @property
    def figures(self) -> dict[str, str]:
        """The headline ones, as text."""
        row, shown = self.row, {}
        for name in sorted(self.metric_names, key=lambda name: ("acc" not in name, name == _stem(name)))[:3]:
            if name in row and name != "learning_rate":
                share = "acc" in name and 0 <= row[name] <= 1
                shown[name.replace("_", " ")] = format(row[name], ".2%" if share else ".4g")
        forms: dict[str, tuple[str, Callable[[float], str]]] = {
            "examples_per_second": ("examples per second", "{:,.0f}".format),
            "seconds": ("run time", lambda value: in_words(timedelta(seconds=value))),
            "queue_seconds": ("in the queue", lambda value: in_words(timedelta(seconds=value))),
            "gpu_utilisation": ("GPU busy", "{:.0%}".format),
            "core_hours": ("core-hours", efficiency.amount),
            "gpu_hours": ("GPU-hours", efficiency.amount),
            "cost": (f"cost, {row.get('cost_unit')}", efficiency.amount),
        }
        return shown | {label: form(row[name]) for name, (label, form) in forms.items() if row.get(name)}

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


def _stem(metric: str) -> str:
    return metric.removeprefix("val_").removeprefix("test_")


def learning(runs: list[RunContent]) -> list[Chart]:
    """For one run, a metric shares its chart with its held-out twin. For several, the runs share it."""
    names = list(dict.fromkeys(name for run in runs for name in run.metric_names))
    names = [name for name in names if name != "learning_rate"] or names
    x_label = " or ".join(dict.fromkeys(run.x for run in runs if run.curve))
    groups: dict[str, list[Series]] = {}
    for name in names:
        if len(runs) == 1:
            group = groups.setdefault(_stem(name), [])
            group.append(runs[0].series(name, name.replace("_", " "), len(group)))
        else:
            groups[name] = [run.series(name, run.name, index) for index, run in enumerate(runs)]
    drawn = {name: [one for one in group if one.x] for name, group in groups.items()}
    return [Chart(name.replace("_", " "), x_label, group) for name, group in drawn.items() if group][:_MOST_CURVES]


def throughput(runs: list[RunContent]) -> Iterator[Chart]:
    for metric, title in ("examples_per_second", "examples per second"), ("epoch_seconds", "seconds for an epoch"):
        by_worker = [
            Series(run.name, [row["worker"] for row in rows], [row[metric] for row in rows], index)
            for index, run in enumerate(runs)
            if (rows := [row for row in run.workers if math.isfinite(row.get(metric, math.nan))])
        ]
        if by_worker:
            yield Chart(f"{title}, by worker", "worker", by_worker, bars=len(runs) == 1, from_zero=True)
            over_time = [run.series(metric, run.name, index) for index, run in enumerate(runs)]
            if any(one.x for one in over_time):
                yield Chart(f"{title}, all workers", runs[0].x, [one for one in over_time if one.x], from_zero=True)
            return


def resources(runs: list[RunContent]) -> Iterator[Chart]:
    """Of one run's first workers, or of several runs' worker 0."""
    sampled = []
    for run in runs:
        for worker in run.result.workers[: COLOURS if len(runs) == 1 else 1] if run.result.attempt else ():
            assert run.result.attempt
            samples = metrics.thinned(metrics.json_lines(run.result.attempt.worker(worker.rank) / records.USAGE))
            label = f"worker {worker.rank}" if len(runs) == 1 else run.name
            sampled.append((label, worker.rank + runs.index(run), number(worker.status, "started"), samples))
    longest = max((number(samples[-1], "time") - start for *_, start, samples in sampled if samples), default=0)
    unit, size = ("hours", 3600) if longest > 3 * 3600 else ("minutes", 60) if longest > 300 else ("seconds", 1)
    titles = {
        "cores": "cores busy",
        "memory_mib": "memory, MiB",
        "gpu_utilisation": "GPU busy",
        "gpu_memory_mib": "GPU memory, MiB",
    }
    for name, title in titles.items():
        series = [
            Series(label, [(number(one, "time") - start) / size for one in own], [one[name] for one in own], colour)
            for label, colour, start, samples in sampled
            if (own := [one for one in samples if name in one])
        ]
        if series:
            yield Chart(
                title + ", worker 0" * (len(runs) > 1), unit, series, percent=name == "gpu_utilisation", from_zero=True
            )


def scaling(rows: list[Row]) -> Chart:
    """`rows` are the measured ones of the scaling table."""
    workers = [row["workers"] for row in rows]
    measured = Series("measured", workers, [row["speedup"] for row in rows], 0)
    ideal = Series("ideal", workers, [count / workers[0] for count in workers], COLOURS, dashed=True)
    return Chart("speed-up", "workers", [measured, ideal], from_zero=True)
