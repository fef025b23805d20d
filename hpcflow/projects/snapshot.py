"""A user's project, as it is at submission."""

import filecmp
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcflow.findings import Finding, InputError, note, warning
from hpcflow.options import Options
from hpcflow.projects import entry as entries
from hpcflow.projects import files, history, left_out, metadata, root, signs
from hpcflow.projects.reach import Reach
from hpcflow.tasks.script import Source
from hpcflow.worker.format import folders, manifest, modes, records

_LISTED = 1000  # paths that are left out for each reason, in the manifest
_LOOKS_UP = re.compile(r"(?<![.\w])\.\.(?![.\w])(/\.\.)*|pardir|cwd\(\)\.parent|dirname\(os\.getcwd")
_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".cfg", ".ini", ".gin", ".config")


@dataclass(frozen=True)
class Snapshot:
    root: Path
    files: list[str]  # relative to the root, with what is started first
    script: Source
    findings: list[Finding]
    record: dict[str, Any]  # the manifest
    diff: bytes
    settings: frozenset[str]  # the files that its code names

    def copy_to(self, top: Path) -> None:
        modes.copy_all(self.root, self.files, top / manifest.CODE, self.record["empty_folders"])
        records.write_json(top / manifest.NAME, self.record)
        if self.diff:  # It shows the content of files, of which some may be private.
            with open(os.open(top / manifest.DIFF, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(self.diff)

    def is_in(self, code: Path) -> bool:
        return self._same(self.files, code)

    def has_the_code_of(self, code: Path, but: Path) -> bool:
        """Results come and go beside a script, so of the other files only the settings that it names count."""
        names = [
            one for one in self.files if folders.SOURCE.match(one) or (one in self.settings and (code / one).exists())
        ]
        return self._same([name for name in names if not (self.root / name).is_relative_to(but.resolve())], code)

    def _same(self, names: list[str], code: Path) -> bool:
        return all((code / name).is_file() and filecmp.cmp(self.root / name, code / name, False) for name in names)


def take(
    workload: str, arguments: Sequence[str], options: Options, travels: bool, mounted: Sequence[str] = ()
) -> Snapshot:
    """One that `travels` goes where the job will not see this machine's files, other than those that are `mounted`."""
    taken, entry, here = time.time(), entries.named(workload), Path.cwd()
    start = entry.file.parent if entry.file else here
    top, found, findings = _gathered(root.find(options.project, start), start, options)
    if entry.file and not entry.file.is_relative_to(top):
        raise InputError("project", f"{entry.typed} is not inside the project {top}", "give another --project")
    name = str(entry.file.relative_to(top)) if entry.file else entry.typed
    if entry.file:
        left_out.add(found, [name])
    described = metadata.Metadata()
    try:
        described = metadata.read(top)
    except InputError as failure:
        findings.append(warning("project", f"{failure.finding.message}, so it is ignored", failure.finding.fix))
    findings += entries.remarks(entry, described.commands)
    of_notebook = entries.of_notebook(entry.file) if entry.file and entry.kind == "notebook" else {}

    inside = os.path.relpath(here, top) if here.is_relative_to(top) else None
    first_folder = os.path.dirname(name) if entry.file else inside or ""
    reach = Reach(top, found.copied, described, first_folder, first_folder if entry.kind == "script" else "")
    entries.follow(
        entry, name, reach, arguments, any([options.requirements, options.venv, options.conda, options.image])
    )
    words = " ".join([entry.typed if entry.kind == "program" else "", *arguments])
    settings = _settings_named(top, found.copied, f"{reach.text}\n{words}")
    said = "\n".join([reach.text, words, *options.env, *settings.values()])
    if travels:
        findings += left_out.for_the_journey(top, found, said, mounted)
    findings += left_out.in_words(top, found, travels)
    if of_notebook.get("runs_beside"):
        findings.append(
            note("notebook", f"{entry.typed} runs in its own folder, as in Jupyter, because its paths start there")
        )

    commit = history.commit(top)
    changed = history.changed(top) if commit else []
    source = Source(
        entry=name,
        kind=entry.kind,
        in_project=bool(entry.file),
        is_declared=name in described.commands,
        git_commit=commit,
        git_dirty=bool(changed) if commit else None,
        **signs.of(reach, words),
        **of_notebook,
    )
    first = [name] if entry.file else list(reach.texts)[:1]
    copied = list(dict.fromkeys([*first, *found.copied]))
    way = os.path.relpath(top, here)
    record = {
        "taken": taken,
        "root": way,
        "inside": inside,
        "above": _above(here, way, said, bool(of_notebook.get("runs_beside"))),
        "name": described.name,
        "version": described.version,
        "package_folders": described.package_folders,
        "commands": described.commands,
        "left_out": {why: sorted(names)[:_LISTED] for why, names in found.left_out.items() if names},
        "empty_folders": found.empty_folders,
        "files": copied,
    }
    diff = history.diff(top, changed, set(copied))
    return Snapshot(top, copied, source, findings, record, diff, frozenset(settings))


def _gathered(top: Path, start: Path, options: Options) -> tuple[Path, files.Files, list[Finding]]:
    """A script in a repository that is too large may yet do with its own folder."""
    try:
        found = files.gather(top, history.tracked_though_ignored(top), left_out.patterns(top, options.include))
    except files.TooLarge as failure:
        if options.project or start == top:
            raise
        _, found, _ = _gathered(start, start, options)
        message = f"{failure.finding.message}, so only {start} is copied"
        return start, found, [warning("project", message, failure.finding.fix)]
    return top, found, []


def _settings_named(top: Path, copied: list[str], said: str) -> dict[str, str]:
    """The texts of the settings files that the code or its arguments name, with or without their endings."""
    words = left_out.mentioned(said)
    named = [
        name
        for name in copied
        if name.endswith(_SETTINGS) and words & {base := name.rpartition("/")[2], base.rpartition(".")[0]}
    ]
    return {name: (top / name).read_bytes()[: files.SMALL_BYTES].decode(errors="replace") for name in named[:200]}


def _above(here: Path, way_to_root: str, said: str, runs_beside: bool) -> list[str]:
    """The last names in the current folder's path, as many as `..` may climb. None if nothing seems to use it."""
    steps = [match[0].count("..") for match in _LOOKS_UP.finditer(said)]
    if not (steps or (runs_beside and way_to_root.startswith(".."))):
        return []
    return list(here.parts[1:][-max(2, *steps, way_to_root.split("/").count("..")) :])
