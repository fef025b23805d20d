"""Fills the report's template."""

import base64
import collections
import hashlib
import os
from datetime import date
from pathlib import Path
from typing import Any

import jinja2

from hpcflow.findings import InputError, refusing
from hpcflow.lifecycle.libraries import plotly_script
from hpcflow.reports import charts, comparison
from hpcflow.reports.content import RunContent
from hpcflow.results import metrics, ranking, scaling
from hpcflow.results.summary import summary
from hpcflow.results.table import present
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.lookup import Found
from hpcflow.runs.sweep import StudyFolder
from hpcflow.worker.format import records

MOST_RUNS = 200
_POINTS_OF_A_CURVE, _POINTS_OF_A_CHART = 1000, 20_000
_HERE = Path(__file__).parent


def write(found: list[Found], out: Path) -> Path:
    folders = list(dict.fromkeys(folder for one in found for folder in one.runs()))
    if len(folders) > MOST_RUNS:
        message = f"a report can contain at most {MOST_RUNS} runs, but you named {len(folders)}"
        raise InputError("report", message, "name fewer runs, or use: hpcflow summary")
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError("report", f"--out {out} is not the name of an HTML file", "use a name that ends in .html")
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    scripts = [plotly_script(), (_HERE / "report.js").read_text(encoding="utf-8")]
    page = templates.get_template("page.html.j2").render(
        **_contents(found, folders),
        scripts=scripts,
        hashes=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
        metric=comparison.metric,
        today=date.today(),
    )
    try:
        with records.replacing(out) as file:
            file.write(page.encode(errors="replace"))
    except OSError as failure:
        raise InputError("report", f"cannot write {out}: {failure.strerror}", "choose another --out") from None
    return out


@refusing("report")
def _contents(found: list[Found], folders: list[RunFolder]) -> dict[str, Any]:
    measured, most_points = metrics.of_runs(folders), min(_POINTS_OF_A_CURVE, _POINTS_OF_A_CHART // len(folders))
    curves = [one.curves(most_points) for one in measured]
    lines = zip(_names(folders), measured, summary(measured, "run").lines, strict=True)
    runs = [RunContent(name, index, one, line) for index, (name, one, line) in enumerate(lines)]
    study = found[0] if len(found) == 1 and isinstance(found[0], StudyFolder) else None
    sizes = present(scaling.table(study)) if study else []
    scaled = [row for row in sizes if "speedup" in row]
    chosen = ranking.likeliest_metric(measured) if len(runs) > 1 and not study else None
    ranked = ranking.rank(measured, chosen) if chosen else None
    learning, speed = charts.of_metrics(runs, curves, ranked)
    return {
        "title": folders[0].plan.job_name if len(found) == 1 or len(runs) == 1 else f"{len(runs)} runs compared",
        "folder_name": found[0].path.name if len(found) == 1 else None,
        "runs": runs,
        "states": collections.Counter(run.result.state for run in runs),
        "troubles": _troubles(runs),
        "ranking": ranked,
        "best": next((run for run in runs if ranked and ranked.best and run.metrics is ranked.best.run), None),
        "comparison": comparison.rows(runs, ranked) if len(runs) > 1 else None,
        "settings": list(charts.against_settings(runs, ranked)) if ranked else [],
        "sizes": scaled,
        "scaling_chart": scaled and charts.scaling(scaled),
        "recommendation": scaled and scaling.recommendation(sizes),
        "learning": learning,
        "throughput": [*speed, *(charts.by_worker(runs[0]) if len(runs) == 1 else ())],
        "resources": list(charts.resources(runs, most_points)),
    }


def _troubles(runs: list[RunContent]) -> list[list[RunContent]]:
    """Those with one cause are told of together."""
    causes: dict[str, list[RunContent]] = {}
    for run in runs:
        causes.setdefault(run.diagnosis.cause, []).append(run)
    return [own for cause, own in causes.items() if cause != "none"]


def _names(folders: list[RunFolder]) -> list[str]:
    """With as much of each one's path as tells it from the others."""
    common = os.path.commonpath([folder.path.parent for folder in folders])
    return [str(folder.path.relative_to(common)) for folder in folders]
