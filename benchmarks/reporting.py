"""The rows about long logs and large sweeps."""

import json
import re
import shutil
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import hpcflow
from benchmarks.measuring import HPCFLOW, Row, fresh, output, timed

SUMMARY_AND_REPORT = """
import hpcflow
hpcflow.open_run(".").summary(), hpcflow.report(".")
print(open("/proc/self/status").read())
"""
_ALL_IN_SIGHT_ARE_DRAWN = "figures.some(one => one.isNear) && !figures.some(one => one.isNear && one.isStale)"


def _completed(file_name: str, lines: Iterator[str]) -> Path:
    (script := fresh() / "train.py").touch()
    run = hpcflow.render(script, out=fresh(), project=script.parent).path
    (worker := run / "attempt_1" / "worker_0").mkdir(parents=True)
    (worker / "status.json").write_text('{"state": "completed"}')
    with (worker / file_name).open("w") as file:
        file.writelines(f"{line}\n" for line in lines)
    return run


def printed(_: Path) -> Iterator[Row]:
    def mebibytes(run: Path) -> float:
        return int(re.findall(r"VmHWM:\s+(\d+)", output(sys.executable, "-c", SUMMARY_AND_REPORT, cwd=run))[0]) / 1024

    large, small = (
        partial(mebibytes, _completed("stdout", (f"step {n}, train loss: {1 / (n + 1):.6f}" for n in range(count))))
        for count in (1_000_000, 100_000)
    )
    yield Row("peak memory of `summary` and `report`, with ten times the printed lines", large, small, "1", "MiB", 3)


def report(_: Path) -> Iterator[Row]:
    from playwright.sync_api import sync_playwright

    def made(count: int) -> list[Path]:
        names = ("loss", "val_loss", "accuracy", "val_accuracy")
        lines = [[{"epoch": e} | dict.fromkeys(names, 1 / (e + run)) for e in range(1, 101)] for run in range(count)]
        return [_completed("metrics.jsonl", map(json.dumps, own)) for own in lines]

    def writing(runs: list[Path]) -> float:
        return timed(*HPCFLOW, "report", *runs, "--out", f"{len(runs)}.html")[0]

    def opening(count: int) -> float:
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(bypass_csp=True)
            started = time.monotonic()
            page.goto(Path(f"{count}.html").absolute().as_uri())
            page.locator("figure").first.scroll_into_view_if_needed()
            page.wait_for_function(_ALL_IN_SIGHT_ARE_DRAWN)
            return time.monotonic() - started

    runs = made(200)
    yield Row("`report` of 200 runs, against 20", partial(writing, runs), partial(writing, runs[:20]), "at most 10")
    yield Row("opening it, until its charts are drawn", partial(opening, 200), partial(opening, 20), "at most 3")
