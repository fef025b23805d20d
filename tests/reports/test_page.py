"""The report, in a real browser."""

import json

import pytest
from support.fabricated import attempt, worker

import hpcflow

ATTACK = "<script>window.hacked=1</script>"


@pytest.fixture
def opened(chromium):
    """Opens a page with no network, and fails on any request or console error."""
    context, complaints = chromium.new_context(offline=True), []

    def open_page(path):
        page = context.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert complaints == []


def made(out, failed=False, **options):
    run = hpcflow.render("mnist", cluster="pitzer", nodes=2, out=out, **options)
    folder = attempt(run, started=10, nodes=2, gpus_per_node=2)
    for rank in range(4):
        path = worker(folder, rank, "failed" if failed and rank == 2 else "completed", cores=20)
        (path / "usage.jsonl").write_text('{"time": 11, "cores": 2, "memory_mib": 9, "gpu_utilisation": 0.5}\n{"tim')
        (path / "stderr").write_text(f"ValueError: {ATTACK}\n")
        with (path / "metrics.jsonl").open("a") as file:
            file.write(json.dumps({"epoch": 2, f"$\\x{ATTACK}$": 1, "nothing": float("nan")}) + "\n")
    return run


def test_a_report_draws_offline_and_shows_markup_as_text(cli, opened):
    page = opened(hpcflow.report(made("run", failed=True, job_name=ATTACK).path))
    assert page.inner_text("h1") == ATTACK
    headings = ["Learning curves", "Throughput", "Resource use", "Diagnosis", "Stack and job script"]
    assert page.locator("h2").all_inner_texts() == headings
    assert page.inner_text("#diagnosis + .card pre") == f"ValueError: {ATTACK}"
    assert "#SBATCH --gpus-per-node=2" in page.inner_text("main")
    assert {"loss", "GPU busy", "examples per second, by worker"} <= set(page.locator("figcaption").all_inner_texts())
    assert all(chart.bounding_box()["height"] > 100 for chart in page.locator("figure svg").all())
    assert (page.evaluate("window.hacked"), page.locator("script").count()) == (None, 0)


def test_the_page_and_its_charts_follow_the_theme(cli, opened):
    page, looks = opened(hpcflow.report(made("run").path)), []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        look = (
            "[getComputedStyle(document.body).backgroundColor, getComputedStyle(document.querySelector('text')).fill]"
        )
        looks.append(page.evaluate(look))
    assert all(light != dark for light, dark in zip(*looks, strict=True))


def test_runs_are_compared_side_by_side(cli, opened, tmp_path):
    made("good"), made("bad", failed=True), hpcflow.render("mnist", out="unsubmitted")
    assert cli("report", "good", "bad", "unsubmitted").stdout == f"{tmp_path}/report.html\n"
    page = opened(tmp_path / "report.html")
    assert page.locator("#comparison .state").all_inner_texts() == ["completed", "failed", "not submitted"]
    assert page.locator("figure .legend").first.inner_text().split() == ["good", "bad"]


def test_a_report_overwrites_nothing_but_html(cli):
    before = made("run").path.joinpath("job.txt").read_text()
    assert cli("report", "run", "--out", "run/job.txt").returncode == 2
    assert cli("report", "run", "--out", "no/such.html").returncode == 2
    assert hpcflow.open_run("run").path.joinpath("job.txt").read_text() == before
