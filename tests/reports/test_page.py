"""The report, in a real browser."""

import json
import math
import time

import pytest
from playwright.sync_api import expect
from support.fabricated import attempt, epochs, script, trained, worker

import hpcflow

ATTACK = "</script><script>window.hacked=1</script><a href='x'>%{y}"


def made(out, failed=False, **options):
    run = hpcflow.render("mnist", cluster="pitzer", nodes=2, out=out, **options)
    folder = attempt(run, started=10, nodes=2, gpus_per_node=2)
    sample = {"cores": 2, "memory_mib": 9, "gpu_utilisation": 0.5}
    for rank in range(4):
        path = worker(folder, rank, "failed" if failed and rank == 2 else "completed", cores=20)
        (path / "usage.jsonl").write_text("".join(json.dumps(sample | {"time": t}) + "\n" for t in (11, 12)) + '{"tim')
        (path / "stderr").write_text(f"ValueError: {ATTACK}\n")
        with (path / "metrics.jsonl").open("a") as file:
            file.write(json.dumps({"epoch": 2, ATTACK: 1, "nothing": float("nan")}) + "\n")
    return run


def chart(page, title, index=0):
    """Once it has been drawn."""
    figure = page.locator("figure", has=page.locator("figcaption").get_by_text(title, exact=True)).nth(index)
    figure.scroll_into_view_if_needed()
    figure.locator(".main-svg").first.wait_for()
    return figure


def drawn(figure):
    return figure.locator(".plot").evaluate("plot => plot.data.map(trace => [trace.meta[0], trace.x, trace.y])")


def tip_at(page, mark):
    box = mark.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
    return page.locator(".hovertext")


def column(page, heading):
    index = page.locator("#comparison th").all_inner_texts().index(heading)
    return page.locator(f"#comparison td:nth-child({index + 1})").all_inner_texts()


@pytest.fixture
def sweep(cli):
    """Of twelve, of which point 5 is the best, and point 11 would be if it had not diverged."""
    points = script("sweep", grid={"lr": [0.001, 0.01, 0.1, 1], "optimizer": ["sgd", "adam", ATTACK]})
    for index, run in enumerate(points.runs[:11]):
        trained(run, epochs(loss=[3, 2, 1], val_loss=[9 + index, 1 + abs(index - 5) + index / 100, 20 + index]))
    trained(points.runs[11], epochs(loss=[1, math.nan, math.nan], val_loss=[0.5, math.nan, math.nan]))
    return points


def test_a_failure_comes_first_with_its_worker_and_fix_and_markup_stays_text(cli, opened):
    page = opened(hpcflow.report(made("run", failed=True, job_name=ATTACK).path))
    assert page.inner_text("h1") == ATTACK
    notice = page.locator("#outcome .trouble")
    assert notice.bounding_box()["y"] < page.locator(".figures").bounding_box()["y"]
    assert (notice.locator("h3").inner_text(), "Fix: " in notice.inner_text()) == ("python-exception, worker 2", True)
    assert notice.locator("pre").inner_text() == f"ValueError: {ATTACK}"
    headings = ["Learning curves", "Last values", "Throughput", "Workers", "Resource use", "Stack and job script"]
    assert page.locator("h2").all_inner_texts() == headings
    assert "#SBATCH --gpus-per-node=2" in page.inner_text("main")
    assert drawn(chart(page, "GPU busy"))[3] == ["worker 3", [1, 2], [0.5, 0.5]]
    assert drawn(chart(page, "examples_per_second, by worker"))[0][1:] == [[0, 1, 2, 3], [200] * 4]
    expect(tip_at(page, chart(page, ATTACK).locator(".point"))).to_contain_text(ATTACK)
    assert (page.evaluate("window.hacked"), page.locator("svg a").count()) == (None, 0)


def test_every_metric_is_there_on_its_own_axis_and_under_its_own_name(cli, opened):
    many = {f"m{index}": [index, index + 1] for index in range(9)}
    lines = [*epochs(val_loss=[4, 3], **many), *({"step": step, "loss": 9 - step} for step in range(3))]
    page = opened(hpcflow.report(trained(script(), [*lines, {"test_accuracy": 0.75, "grad_accum_steps": 1}])))
    assert sorted(page.locator("figcaption").all_inner_texts()) == ["loss", *many, "val_loss"]
    assert drawn(chart(page, "loss")) == [["loss", [0, 1, 2], [9, 8, 7]]]
    assert [chart(page, name).locator(".xtitle").text_content() for name in ("loss", "val_loss")] == ["step", "epoch"]
    last = dict(zip(*(page.locator(f"#metrics {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))
    assert (last["test_accuracy"], last["grad_accum_steps"], last["m8"]) == ("75.00%", "1", "9")
    assert "grad_accum" not in page.inner_text(".figures")
    assert page.locator("h2").all_inner_texts() == ["Learning curves", "Last values", "Workers", "Stack and job script"]


def test_a_diverged_run_says_so_and_its_curve_shows_where(cli, opened):
    page = opened(hpcflow.report(trained(script(), epochs(loss=[2, 1, math.nan, math.inf], val_loss=[3, 2, 2, 2]))))
    assert page.locator("header .state").all_inner_texts() == ["completed", "diverged"]
    assert "loss is NaN from epoch 3" in page.inner_text("#outcome")
    figure = chart(page, "loss, val_loss")
    assert [trace[1] for trace in drawn(figure)] == [[1, 2, 3, 4], [3, 4], [1, 2, 3, 4]]
    expect(tip_at(page, figure.locator(".xy2 .point").last)).to_contain_text("epoch 4: ∞")
    figure.get_by_label("loss", exact=True).uncheck()
    expect(figure.locator(".scatterlayer .trace")).to_have_count(1)


def test_a_flat_curve_has_distinct_labels_and_a_new_job_no_run_time(cli, opened):
    run = hpcflow.render("mnist", out="run")
    worker(attempt(run, ended=False, workers=1), 0, "running", started=time.time() - 0.1, updated=time.time())
    page = opened(hpcflow.report(run))
    labels = chart(page, "test_accuracy").locator(".ytick").all_text_contents()
    assert len(set(labels)) == len(labels) > 2
    assert ("it is running" in page.inner_text("#outcome").lower(), "run time" in page.inner_text("main")) == (
        True,
        False,
    )


def test_a_resumed_run_shows_its_attempts(cli, opened):
    run = hpcflow.render("mnist", out="run")
    worker(first := attempt(run, 1, workers=1), 0, "interrupted", epochs=(1, 2, 3))
    (first / "requeue").touch()
    worker(attempt(run, 2, workers=1), 0, epochs=(3, 4), resumed=2)
    page = opened(hpcflow.report(run))
    assert "started 2 times" in page.inner_text("header + p")
    assert page.locator(".attempts td").all_inner_texts()[4:6] == ["interrupted, requeued", "count up to epoch 2"]
    assert chart(page, "loss").locator(".annotation").text_content() == "attempt 2"


def test_a_sweeps_best_point_is_marked_and_drawn_against_each_setting(sweep, opened):
    page = opened(hpcflow.report(sweep))
    assert f"point_5 (lr=0.01, optimizer={ATTACK}), with the lowest val_loss: 1.05 at epoch 2" in page.inner_text(
        ".winner"
    )
    names = [name.strip() for name in column(page, "run")]
    assert (names[0], names[1], names[-1]) == ("point_5 ★", "point_4", "point_11")
    assert column(page, "state")[-1] == "completed diverged"
    assert drawn(chart(page, "lowest val_loss against lr"))[0][1:] == [[0.001], [6]]
    labels = chart(page, "lowest val_loss against optimizer").locator(".xtick").all_text_contents()
    assert (sorted(labels), page.evaluate("window.hacked")) == ([ATTACK, "adam", "sgd"], None)


def test_a_sweeps_curves_can_be_told_apart_pointed_at_and_hidden(sweep, opened):
    page = opened(hpcflow.report(sweep))
    figure = chart(page, "val_loss")
    colours = figure.locator(".plot").evaluate("plot => plot.data.map(trace => trace.marker.color)")
    assert len(set(colours)) == 12
    tip = tip_at(page, figure.locator(".xy .trace").first.locator(".point").first)
    expect(tip).to_have_text("point_0 (lr=0.001, optimizer=sgd)epoch 1: 9")
    expect(page.locator("tr.pointed")).to_contain_text("point_0")
    assert figure.locator(".trace:not(.faint)").count() == 1
    page.click("#none")
    page.locator("#comparison").get_by_label("point_3").check()
    expect(chart(page, "val_loss").locator(".scatterlayer .trace")).to_have_count(1)
    assert drawn(figure)[0][0] == "point_3 (lr=0.01, optimizer=sgd)"


def test_a_table_sorts_by_number_with_nan_last(sweep, opened):
    page = opened(hpcflow.report(sweep))
    heading = page.locator("#comparison").get_by_role("button", name="last val_loss")
    for expected in (range(20, 31), range(30, 19, -1)):
        heading.click()
        assert column(page, "last val_loss") == [
            *map(str, expected),
            "NaN",
        ]


def test_on_a_phone_nothing_scrolls_sideways_and_no_text_is_tiny(sweep, opened):
    page = opened(hpcflow.report(sweep), width=390)
    label = chart(page, "val_loss").locator(".xtick text").first
    assert label.bounding_box()["height"] >= 12
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate(
        "[...document.querySelectorAll('#comparison td')].every(td => td.getBoundingClientRect().right <= 390)"
    )


def test_charts_follow_the_theme_and_all_are_printed_in_papers_colours(sweep, opened):
    page = opened(hpcflow.report(sweep))
    label = chart(page, "lowest val_loss against lr").locator(".xtick text").first
    light = label.evaluate("text => getComputedStyle(text).fill")
    page.emulate_media(color_scheme="dark")
    expect(label).not_to_have_css("fill", light)
    fills = (
        "[...document.querySelectorAll('.plot')].map(plot => getComputedStyle(plot.querySelector('.xtick text')).fill)"
    )
    page.evaluate(f"addEventListener('beforeprint', () => window.printed = {fills})")
    page.pdf()
    assert page.evaluate("printed") == [light] * 4


def test_runs_are_compared_on_all_their_metrics_and_never_on_one_axis(cli, opened, tmp_path):
    trained(script("a"), epochs(acc=[1, 1], val_acc=[1, 1], f1=[1, 1], loss=[4, 3]))
    trained(script("b"), [{"step": 100, "loss": 6}, {"step": 200, "loss": 5}], state="failed")
    script("c")
    assert cli("report", "a", "b", "c").stdout == f"{tmp_path}/report.html\n"
    page = opened(tmp_path / "report.html")
    assert column(page, "state") == ["completed", "failed", "not submitted"]
    assert column(page, "last loss")[:2] == ["3", "5"]
    assert [drawn(chart(page, "loss", index))[0][:2] for index in (0, 1)] == [["a", [1, 2]], ["b", [100, 200]]]
    assert opened(hpcflow.report("a", "a")).inner_text("h1") == "train"


def test_two_sweeps_keep_their_settings(cli, opened):
    for name in "ab":
        trained(script(name, grid={"lr": [0.5]}).runs[0], epochs(loss=[2, 1]))
    page = opened(hpcflow.report("a", "b"))
    assert page.locator(".runs .key").all_inner_texts() == ["a/point_0 (lr=0.5)", "b/point_0 (lr=0.5)"]


def test_a_long_curve_is_thinned_to_values_that_were_logged_and_says_so(cli, opened):
    page = opened(hpcflow.report(trained(script(), [{"step": step, "loss": step} for step in range(1, 5004)])))
    ((_, steps, losses),) = drawn(figure := chart(page, "loss"))
    assert (steps == losses, steps[-1], 500 < len(steps) <= 1000) == (True, 5003, True)
    assert "One step in up to 8 is drawn." in figure.inner_text()


def test_a_report_overwrites_nothing_but_html(cli):
    before = made("run").path.joinpath("job.txt").read_text()
    assert cli("report", "run", "--out", "run/job.txt").returncode == 2
    assert cli("report", "run", "--out", "no/such.html").returncode == 2
    assert hpcflow.open_run("run").path.joinpath("job.txt").read_text() == before
