"""What job.txt calls, once for all ranks, before and after a user's code.

    python -m hpcflow.worker.workdir ready|stock|tidy

`stock` is for a sweep's point, which gets a folder of its own to run in.
"""

import os
import sys
from pathlib import Path
from typing import List

from hpcflow.worker.format import manifest, records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.project import edits, installation, left_out, stock
from hpcflow.worker.project.layout import Layout


def ready(run: Path, apart: bool) -> None:
    layout, attempt = Layout(run), run / os.environ["HPCFLOW_ATTEMPT"]
    edited = edits.since_submission(layout, attempt)
    if layout.live:
        left_out.link(layout)
    seen = stock.arrange(layout, apart, list(edited.as_submitted))
    installation.write(layout, attempt)
    notes = edited.in_words()
    record = dict(layout.for_hooks(seen), as_submitted=edited.as_submitted, as_now=edited.as_now, notes=notes)
    records.write_json(attempt / manifest.AT_START, record)
    for text in notes:
        os.write(2, f"hpcflow: {text}\n".encode(errors="replace"))


def main(words: List[str]) -> None:
    try:
        if words == ["tidy"]:
            stock.tidy(Path.cwd())
        else:
            ready(Path.cwd(), apart=words == ["stock"])
    except (Problem, OSError) as problem:
        sys.exit(str(problem) if isinstance(problem, Problem) else f"error: {problem}")


if __name__ == "__main__":
    main(sys.argv[1:])
