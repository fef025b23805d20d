"""Whatever is logged or printed, the summary, the report and TensorBoard show the same."""

import html
import json
import math
import re
import shutil
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from support.fabricated import script, trained
from werkzeug.test import Client

import hpcflow
from hpcflow.board.logdir import Logdir
from hpcflow.board.server import tensorboard
from hpcflow.runs.folder import RunFolder

NAMES = ["loss", "val_loss", "accuracy", "cost", "seconds", "state", "workers", "examples_per_second"]
VALUES = st.integers(-40, 40).map(lambda count: count / 8) | st.sampled_from([math.nan, math.inf])
EPOCHS = st.lists(st.dictionaries(st.sampled_from(NAMES), VALUES, min_size=1), min_size=1, max_size=5)


def alike(figures):
    """NaN equals nothing, not even itself."""
    return {key: repr(round(float(value), 9) + 0.0) for key, value in figures.items()}


def expected_of(workers):
    reports = {}
    for own in workers:
        for epoch, values in enumerate(own, 1):
            for name, value in values.items():
                reports.setdefault((name, epoch), []).append(value)
    return alike({key: sum(all_) / (1 if "per_second" in key[0] else len(all_)) for key, all_ in reports.items()})


def in_the_summary(run):
    figures = {}
    for row in run.summary("epoch").rename(columns={"workers": "", "metric_workers": "workers"}).to_dict("records"):
        lost = dict(re.findall(r"(\w+)=([\w-]+)", str(row["not_finite"])))
        figures |= {(n, row["epoch"]): row[n] for n in NAMES if n in row and (n in lost or not math.isnan(row[n]))}
    return alike(figures)


def in_the_report(run):
    page, figures = hpcflow.report(run, out="report.html").read_text(), {}
    charts = [json.loads(text) for text in re.findall(r'<script type="application/json">(.*?)</script>', page)]
    for series in (one for chart in charts if chart["x_label"] == "epoch" for one in chart["series"]):
        lost = {x: {"NaN": math.nan, "∞": math.inf}[text] for x, text in series["not_finite"]}
        figures |= {(series["label"], x): lost.get(x, y) for x, y in zip(series["x"], series["y"], strict=True)}
    last = {html.unescape(name): value for name, value in re.findall(r'<dt>([^<]*)</dt><dd data-value="(.*?)"', page)}
    return alike(figures), alike(last)


def in_tensorboard(run):
    with tempfile.TemporaryDirectory() as folder:
        application, multiplexer = tensorboard(folder)
        Logdir(Path(folder), [RunFolder(run.path)], multiplexer).refresh()
        client = Client(application)
        ((name, tags),) = (one for one in client.get("/data/plugin/scalars/tags").json.items() if "/" not in one[0])
        replies = {
            tag: client.get("/data/plugin/scalars/scalars", query_string={"run": name, "tag": tag}) for tag in tags
        }
        return alike({(tag, step): value for tag, reply in replies.items() for _, step, value in reply.json})


@settings(max_examples=25)
@given(st.lists(EPOCHS, min_size=1, max_size=3), st.booleans())
def test_all_three_show_the_figures_that_were_given(cli, workers, printed):
    run = hpcflow.open_run("run") if Path("run").exists() else script()
    shutil.rmtree(run.path / "attempt_1", ignore_errors=True)
    if printed:
        workers = workers[:1]
        lines = (", ".join(f"{name}={value}" for name, value in values.items()) for values in workers[0])
        trained(run, stdout="".join(f"Epoch {epoch}: {line}\n" for epoch, line in enumerate(lines, 1)))
    else:
        trained(run, *([values | {"epoch": epoch} for epoch, values in enumerate(own, 1)] for own in workers))
    expected = expected_of(workers)
    assert in_the_summary(run) == expected
    assert in_tensorboard(run) == expected
    curves, last = in_the_report(run)
    assert curves.items() <= expected.items()
    # A figure that never changes has no chart.
    assert all(last[name] == value or len(workers) > 1 for (name, _), value in expected.items() - curves.items())
    assert all(len({expected[key] for key in expected if key[0] == name}) == 1 for name, _ in expected.keys() - curves)
    whole = run.summary("run").iloc[0]
    assert alike({name: whole.get(f"metric_{name}", whole.get(name)) for name in last}) == last
