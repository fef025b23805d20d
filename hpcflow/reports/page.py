"""Fills the report's template."""

import collections
from datetime import date
from pathlib import Path

import jinja2

from hpcflow.findings import InputError
from hpcflow.lifecycle.outcome import outcomes
from hpcflow.places.returns import Need
from hpcflow.reports import charts, content
from hpcflow.results import scaling
from hpcflow.results.summary import present, summary
from hpcflow.runs.folder import RunFolder
from hpcflow.runs.lookup import Found
from hpcflow.runs.sweep import StudyFolder
from hpcflow.worker.format import records

MOST_RUNS = 200


def write(found: list[Found], out: Path) -> Path:
    folders = list(dict.fromkeys(folder for one in found for folder in one.runs()))
    if len(folders) > MOST_RUNS:
        raise InputError("report", f"a report holds at most {MOST_RUNS} runs", "name fewer, or use: hpcflow summary")
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError("report", f"--out {out} is not the name of an HTML file", "end it with .html")
    results = outcomes(folders, Need.PRODUCTS)
    rows = present(summary(folders, "run", results))
    runs = [content.RunContent(*parts) for parts in zip(_names(folders), folders, results, rows, strict=True)]
    study = found[0] if len(found) == 1 and isinstance(found[0], StudyFolder) else None
    sizes = present(scaling.table(study)) if study else []
    measured = [row for row in sizes if "speedup" in row]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    page = templates.get_template("page.html.j2").render(
        title=folders[0].plan.job_name if len(found) == 1 else f"{len(runs)} runs compared",
        folder_name=found[0].path.name if len(found) == 1 else None,
        today=date.today(),
        runs=runs,
        states=collections.Counter(result.state for result in results),
        figure_names=list(dict.fromkeys(name for run in runs for name in run.figures)),
        colours=charts.COLOURS,
        sizes=measured,
        scaling_chart=measured and content.scaling(measured),
        recommendation=measured and scaling.recommendation(sizes),
        learning=content.learning(runs),
        throughput=list(content.throughput(runs)),
        resources=list(content.resources(runs)),
    )
    try:
        with records.replacing(out) as file:
            file.write(page.encode(errors="replace"))
    except OSError as failure:
        raise InputError("report", f"cannot write {out}: {failure.strerror}", "choose another --out") from None
    return out


def _names(folders: list[RunFolder]) -> list[str]:
    """A point goes by its settings. Names that would be alike get their parent folders."""
    names = [
        ", ".join(f"{name}={value}" for name, value in (folder.plan.settings or {}).items()) or folder.path.name
        for folder in folders
    ]
    counts = collections.Counter(names)
    return [name if counts[name] == 1 else "/".join(f.path.parts[-2:]) for name, f in zip(names, folders, strict=True)]
