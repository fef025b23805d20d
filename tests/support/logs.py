"""Logs that are written out, and what `why` makes of them."""

from pathlib import Path

import hpcflow

TRAINING = "".join(f"step {step} loss 0.{step}\n" for step in range(1, 6))


def raised(exception, code="main()", label="", file="t.py"):
    lines = ["Traceback (most recent call last):", f'  File "{file}", line 9, in <module>', f"    {code}", exception]
    return "".join(f"{label}{line}\n" for line in lines)


def why(text, **options):
    Path("job.out").write_bytes(text if isinstance(text, bytes) else text.encode())
    return hpcflow.why("job.out", **options)
