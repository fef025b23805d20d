"""Fills a folder for a user's code to run in, where the one that it was submitted from will not do.

A sweep's point gets one, so that what it writes stays apart. So does a job on another machine, from code/. Relative
paths can then be read as in the user's shell. Afterwards only what the job wrote is left.
"""

import contextlib
import os
import shutil
from pathlib import Path
from typing import Dict, List, Optional

from hpcflow.worker.format import folders, modes, records
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.project.layout import Layout

_ABOVE = "above"  # Where a script uses `..`, work/ stands deep inside this while the job runs.
_OURS = {"job.txt", "setup.sh", "bookkeeping.sh", "plan.json", "code", "runtime", "submitit", "requirements", "work"}
_OURS |= {"hpcflow", "snapshot.json", "submission.json", "workdir.json"}
_SMALL_BYTES, _COPY_BUDGET_BYTES, _MANY_ENTRIES = 2**23, 2**30, 1000


def arrange(layout: Layout, apart: bool, edited: List[str]) -> Optional[Path]:
    """Returns the root of the project as the script will see it, if that is in the new folder."""
    if not (apart or (layout.is_adrift and layout.files)):
        return None
    stock = _Stock(layout.run)
    try:
        return (
            _from_copy(stock, layout, apart) if layout.is_adrift and layout.files else _from_here(stock, layout, edited)
        )
    finally:
        stock.record()


def _from_copy(stock: "_Stock", layout: Layout, apart: bool) -> Optional[Path]:
    above, way, inside = (layout.record[name] for name in ("above", "root", "inside"))
    if way.startswith("..") and not above:
        if inside is None or not (layout.code / inside).is_dir():
            return None
        source, way = layout.code / inside, "."
    else:
        source = layout.code
    first_names = set(os.listdir(str(source))) if way == "." else {way.split("/")[0]}
    in_place = not (apart or above or first_names & _OURS or (layout.run / folders.OWN).exists())
    folder = layout.run if in_place else stock.own_folder(above)
    target = Path(os.path.normpath(str(folder / way)))
    stock.fill(source, target)
    return target if source == layout.code else None


def _from_here(stock: "_Stock", layout: Layout, edited: List[str]) -> Optional[Path]:
    source = layout.submitted_from
    above = list(source.parts[1:])[-len(layout.record["above"]) :] if layout.record.get("above") else []
    folder = stock.own_folder(above)
    for level in range(len(above)):
        stock.link_entries(source.parents[level], folder.parents[level])
    instead = {layout.live / name: layout.code / name for name in edited if layout.live}
    stock.fill(source, folder, instead)
    way = layout.record.get("root", ".")
    return folder / way if layout.live and (above or not way.startswith("..")) else None


class _Stock:
    def __init__(self, run: Path) -> None:
        self._run, self._budget = run, _COPY_BUDGET_BYTES
        before = records.read_own_json(run / folders.STOCK)
        self._placed: Dict[str, int] = before.get("placed", {})  # each with the time that it has
        self._made: List[str] = before.get("made", [])
        first_releases = records.read_own_json(run / folders.OWN / folders.STOCK)
        self._placed.update({f"{folders.OWN}/{name}": stamp for name, stamp in first_releases.items()})
        with contextlib.suppress(FileNotFoundError):
            (run / folders.OWN / folders.STOCK).unlink()

    def record(self) -> None:
        records.write_json(self._run / folders.STOCK, {"placed": self._placed, "made": self._made})

    def own_folder(self, above: List[str]) -> Path:
        own = self._run / folders.OWN
        if own.is_symlink():  # An attempt was killed before it could tidy.
            return own.resolve()
        own.mkdir(exist_ok=True)
        if not above:
            return own
        deep = self._run.joinpath(_ABOVE, *above)
        deep.parent.mkdir(parents=True, exist_ok=True)
        if deep.is_symlink():
            deep.unlink()
        own.rename(deep)
        own.symlink_to(deep.relative_to(self._run))
        return deep

    def link_entries(self, source: Path, target: Path) -> None:
        with contextlib.suppress(PermissionError):
            for name in set(os.listdir(str(source))) - set(os.listdir(str(target))):
                (target / name).symlink_to(source / name)
                self._note(target / name)

    def fill(self, source: Path, target: Path, instead: Optional[Dict[Path, Path]] = None) -> None:
        """A write goes through a link, so what a script might overwrite is copied. Data and big files are linked."""
        instead = instead or {}
        if not target.is_dir():
            target.mkdir(parents=True)
            self._made.append(str(target.relative_to(self._run)))
        self._fill(source, target, instead)

    def _fill(self, folder: Path, mirror: Path, instead: Dict[Path, Path]) -> None:
        for path in {*folder.iterdir(), *(one for one in instead if one.parent == folder)}:
            twin, path = mirror / path.name, instead.get(path, path)
            is_folder = os.path.isdir(str(path))
            if twin.is_symlink() or (is_folder and (folders.holds_runs(path) or path.name == "__pycache__")):
                continue
            if is_folder and (twin.is_dir() or not (twin.exists() or _is_shared(path))):
                if not twin.is_dir():
                    modes.make_folder_like(path, twin)
                    self._made.append(str(twin.relative_to(self._run)))
                self._fill(path, twin, instead)
            elif not twin.exists():
                self._place(path, twin)

    def _place(self, path: Path, twin: Path) -> None:
        is_plain = os.path.isfile(str(path)) and (path.suffix == ".py" or not folders.is_secret(path.name))
        if is_plain and (folders.MODEL.match(path.name) or path.stat().st_size <= _SMALL_BYTES):
            self._budget -= path.stat().st_size
            if self._budget < 0:
                fix = "move old models and results out of the project, and move inputs into a folder called data"
                raise Problem(f"each point would need a copy of more than 1 GiB, including {path}", fix)
            shutil.copy2(str(path), str(twin))
        else:
            twin.symlink_to(path)
        self._note(twin)

    def _note(self, path: Path) -> None:
        self._placed[str(path.relative_to(self._run))] = path.lstat().st_mtime_ns


def _is_shared(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.is_symlink() or folders.DATA_FOLDER.match(folder.name):
        return True
    return (
        not os.access(str(folder), os.R_OK)
        or (folder / "pyvenv.cfg").exists()
        or len(os.listdir(str(folder))) > _MANY_ENTRIES
    )


def tidy(run: Path) -> None:
    """Leave only what the script wrote."""
    record, own = records.read_own_json(run / folders.STOCK), run / folders.OWN
    for name, stamp in record.get("placed", {}).items():
        path = run / name
        if os.path.lexists(str(path)) and path.lstat().st_mtime_ns == stamp:
            path.unlink()
    made = [run / name for name in reversed(record.get("made", []))]
    for folder in [run, own, *made]:
        shutil.rmtree(str(folder / "__pycache__"), ignore_errors=True)
    for folder in made:
        with contextlib.suppress(OSError):  # The script has written there.
            folder.rmdir()
    if own.is_symlink():
        _bring_up(run, own)
    for inner, _, _ in list(os.walk(str(own), topdown=False))[:-1]:
        if not os.listdir(inner):
            os.rmdir(inner)
    (run / folders.STOCK).unlink()


def _bring_up(run: Path, own: Path) -> None:
    """A link stays in its place, since a checkpoint may hold an absolute path."""
    deep = run / os.readlink(str(own))
    own.unlink()
    deep.mkdir(parents=True, exist_ok=True)
    deep.rename(own)
    for written in deep.parent.iterdir():  # What went to `..` is found beside work/.
        if not os.path.lexists(str(run / written.name)):
            (run / written.name).symlink_to(written.relative_to(run))
    deep.symlink_to(os.path.relpath(str(own), str(deep.parent)))
