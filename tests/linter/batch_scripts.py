"""Writes small batch scripts, and checks them."""

from pathlib import Path

import hpcflow


def everything(text, cluster=None):
    Path("job.sh").write_bytes(text.encode())
    return hpcflow.lint("job.sh", cluster=cluster)


def lint(text, cluster=None):
    return [found for found in everything(text, cluster) if found.severity != "note"]


def script(header, body="python train.py"):
    lines = [line if line.lstrip().startswith("#") else f"#SBATCH {line}" for line in header.splitlines()]
    return "\n".join(["#!/bin/bash", *lines, body, ""])
