"""Which of the files in a run folder hpcflow made itself. All the others are the user's, or their code's."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from hpcflow.runs.folder import RunFolder
from hpcflow.runs.lookup import Found
from hpcflow.worker.format import manifest

_OF_ANY = r"""
job\.txt | job\.before_attempt_\d+\.txt | (setup|bookkeeping|start)\.sh | \.binds | \.stock\.json | changes\.diff
| (plan|sweep|snapshot|workdir|after|submission|submitted|remote|links|todo|inputs)\.json | items\.csv | scaling\.png
| (slurm-[\d_]+|local|cloud)\.out | (runtime(\.before_\d+)?|submitit|notices|requirements|\.claims)(/.*)?
| instances/\d+_\d+\.(out|exit_code)
| checkpoints/(keras|fit)-[^/]*(\.npz|\.workers/.*) | code/(.*/)?__pycache__/[^/]*\.pyc
| attempt_\d+/((attempt|cluster|project|packages|node_disk)\.json|exit_code|warned|stop|stalled|progressed
    |first_to_end|requeue|one_finished|unconnected|command\.sh|(stopping|installed)/.*)
| attempt_\d+/worker_\d+/(stdout|stderr|(status|probe|joining|training|progress|interrupted|address|member)\.json
    |(news|meeting)\.json|(metrics|usage|items)\.jsonl|warned|listening|stepped|left|collected/.*)
"""
_OF_A_WORKLOAD = r"""
| checkpoints/[\w.-]+-[0-9a-f]{8}\.npz | model/(config\.json|model\.safetensors) | labelled/.* | data\.json
| attempt_\d+/worker_\d+/events\.out\.tfevents[^/]*
"""


def sorted_out(found: Found) -> tuple[list[Path], list[Path]]:
    """Ours, and the others. No link is followed."""
    first = found.runs()[0]
    pattern = re.compile(
        rf"(point_\d+/)?({_OF_ANY}{'' if first.plan.script else _OF_A_WORKLOAD})", re.VERBOSE | re.DOTALL
    )
    copies = _copies(first)
    ours, others = list[Path](), list[Path]()
    for path in files_in(found.path):
        name = str(path.relative_to(found.path))
        is_our_link = path.is_symlink() and re.match(r"(point_\d+/)?(code(/|$)|above/)", name)
        (ours if pattern.fullmatch(name) or is_our_link or path in copies else others).append(path)
    return ours, others


def _copies(run: RunFolder) -> set[Path]:
    """The project's files in code/, unless they have been changed there since."""
    listing = run.top / manifest.NAME
    if not listing.exists():  # The first release kept no list.
        listing, names = run.top / "runtime/hpcflow/__init__.py", list(files_in(run.top / manifest.CODE))
    else:
        names = [run.top / manifest.CODE / name for name in manifest.read(run.path)["files"]]
    written = listing.stat().st_mtime if listing.exists() else 0
    return {path for path in names if os.path.lexists(path) and path.lstat().st_mtime <= written}


def files_in(folder: Path) -> Iterator[Path]:
    for parent, subfolders, names in os.walk(folder):
        links = [name for name in subfolders if os.path.islink(os.path.join(parent, name))]
        yield from (Path(parent, name) for name in [*names, *links])
