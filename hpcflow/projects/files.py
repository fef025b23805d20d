"""Which of a project's files are copied, and why the others are not."""

import collections
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from hpcflow import secrets
from hpcflow.findings import InputError
from hpcflow.worker.format import folders

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

LIMIT_BYTES, LIMIT_FILES, LIMIT_ENTRIES = 500 * 2**20, 100_000, 1_000_000
SMALL_BYTES = 2**20
_CROWD = 1000  # More files than this in one folder, that are no source code, are data.
_DATA_ENTRIES = 100_000  # How far a folder of data is searched for source code.
_SETTINGS = re.compile(
    r"(?i).*\.(cfg|conf|config|gin|ini|j2|jinja2?|json|jsonnet|toml|txt|ya?ml|pbtxt|prototxt|names|xml|ipynb|md|rst|in)"
    r"|(LICEN[CS]E|README|VERSION).*"
)
_ROOT_MARKS = (".project-root", ".here")  # Libraries look for them above a script.
_MADE_BY_TOOLS = re.compile(r"__pycache__|node_modules|.*\.(egg-info|pyc)")

DATA, IGNORED, LARGE, SECRET, HIDDEN = "data", "in .gitignore", "over 1 MiB", "named like a secret", "hidden"
OTHER, UNREADABLE, ENVIRONMENT = "neither code nor settings", "unreadable", "an environment"
# Each with its folder below the root or, after a slash, with the way from its folder down to the root.
Ignores = list[tuple[str, "GitIgnoreSpec"]]


class TooLarge(InputError):
    def __init__(self, root: Path, limit: str) -> None:
        fix = "list what the job does not need in a .gitignore, or name a smaller folder with --project"
        super().__init__("project", f"{root} contains more than the limit of {limit}", fix)


@dataclass
class Files:
    """Paths are relative to the root. In `left_out`, which has them by reason, a folder's ends in a slash."""

    copied: list[str] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=lambda: collections.defaultdict(list))


def gather(root: Path, tracked: Iterable[str] = (), include: Sequence[str] = ()) -> Files:
    """`tracked` are the files that git keeps though it would ignore them. `include` has .gitignore's patterns."""
    walk = _Walk(root, tracked, include)
    walk.folder("", _ignores_above(root), (str(root),), None, False)
    walk.found.copied.sort()
    return walk.found


@dataclass
class _Withheld:
    """A folder of which only source code is taken."""

    reason: str
    entries_left: int = _DATA_ENTRIES


class _Walk:
    def __init__(self, root: Path, tracked: Iterable[str], include: Sequence[str]) -> None:
        self.found = Files()
        self._root, self._entries, self._bytes = root, 0, 0
        self._tracked = set(tracked)
        self._above_tracked = {f"{parent}/" for name in self._tracked for parent in Path(name).parents}
        self._include = _spec(include) if include else None
        # Only the plain start of a pattern leads into a folder that is otherwise closed.
        self._starts = [re.split(r"[*?\[]", one.lstrip("/"))[0] for one in include]

    def folder(
        self, prefix: str, ignores: Ignores, above: tuple[str, ...], withheld: _Withheld | None, in_package: bool
    ) -> None:
        entries = self._listed(prefix)
        names = {entry.name for entry in entries}
        if ".gitignore" in names:
            ignores = [*ignores, *_ignores_in(self._root / prefix, prefix)]
        in_package = in_package or (bool(prefix) and "__init__.py" in names)
        if withheld:
            withheld.entries_left -= len(entries)
        reason = withheld.reason if withheld else None
        if prefix and sum(not folders.SOURCE.match(name) for name in names) > _CROWD:
            withheld = withheld or _Withheld(reason := DATA)
        if prefix and not withheld and all(name.startswith(".") for name in names):
            self.found.empty_folders.append(prefix)
        for entry in entries:
            name = prefix + entry.name
            try:
                if _MADE_BY_TOOLS.fullmatch(entry.name) or entry.name == ".git":
                    continue
                if entry.is_dir():
                    self._subfolder(entry, f"{name}/", ignores, above, withheld, in_package)
                elif why := self._against(entry, name, ignores, reason, in_package):
                    self.found.left_out[why].append(name)
                else:
                    self._take(name, entry.stat().st_size)
            except OSError:
                self.found.left_out[UNREADABLE].append(name)

    def _listed(self, prefix: str) -> list[os.DirEntry[str]]:
        entries = []
        with os.scandir(self._root / prefix) as listing:
            for entry in listing:
                entries.append(entry)
                if self._entries + len(entries) > LIMIT_ENTRIES:
                    raise TooLarge(self._root, f"{LIMIT_ENTRIES:,} files in all")
        self._entries += len(entries)
        return entries

    def _subfolder(
        self,
        entry: os.DirEntry[str],
        name: str,
        ignores: Ignores,
        above: tuple[str, ...],
        withheld: _Withheld | None,
        in_package: bool,
    ) -> None:
        found, asked = self.found, self._leads_to_included(name)
        real = os.path.realpath(entry.path) if entry.is_symlink() else os.path.join(above[-1], entry.name)
        if entry.is_symlink() and any(Path(outer).is_relative_to(real) for outer in above):
            return  # It leads back up.
        if withheld and withheld.entries_left < 0 and not asked:
            found.left_out[withheld.reason].append(name)
            return
        if folders.holds_runs(Path(entry.path)):
            return
        ignored = _ignored(name, ignores)
        closed = _closed(entry) or (IGNORED if ignored and name not in self._above_tracked else None)
        if not withheld and folders.OUTPUT.match(entry.name):
            found.empty_folders.append(name)  # A script may count on it being there.
        if closed and not asked:
            found.left_out[closed].append(name)
            return
        if closed:
            withheld = _Withheld(closed)
        elif not withheld and folders.is_secret(entry.name):
            withheld = _Withheld(SECRET)
        elif not withheld and folders.DATA_FOLDER.match(entry.name) and not _is_settings(name):
            withheld = _Withheld(DATA)
        before = len(found.copied), len(found.empty_folders), {why: len(own) for why, own in found.left_out.items()}
        self.folder(name, ignores, (*above, real), withheld, in_package)
        if (len(found.copied), len(found.empty_folders)) == before[:2]:
            self._name_as_a_whole(name, before[2], withheld)

    def _name_as_a_whole(self, name: str, before: dict[str, int], withheld: _Withheld | None) -> None:
        """Nothing of the folder is copied."""
        added = {why: len(own) - before.get(why, 0) for why, own in self.found.left_out.items()}
        if any(added.values()):
            for why, own in self.found.left_out.items():
                del own[before.get(why, 0) :]
            self.found.left_out[withheld.reason if withheld else max(added, key=added.__getitem__)].append(name)

    def _against(
        self, entry: os.DirEntry[str], name: str, ignores: Ignores, withheld: str | None, in_package: bool
    ) -> str | None:
        """Why a file is left out, if it is."""
        if not entry.is_file():
            return UNREADABLE
        is_source = bool(folders.SOURCE.match(entry.name))
        if self._include and self._include.match_file(name):
            # A secret goes only by its own name, and not with its folder.
            if is_source or not folders.is_secret(entry.name) or name in self._starts:
                return _if_unreadable(entry)
            return SECRET
        if withheld and not (is_source and withheld in (DATA, SECRET)):
            return withheld
        if entry.name.startswith("."):
            return None if entry.name in _ROOT_MARKS else HIDDEN
        if name not in self._tracked and _ignored(name, ignores):
            return IGNORED
        if folders.is_secret(entry.name) and (not is_source or _holds_a_secret(entry)):
            return SECRET
        if not is_source:
            small = entry.stat().st_size <= SMALL_BYTES
            if not (_SETTINGS.fullmatch(entry.name) or (in_package and small) or _is_program(entry)):
                return OTHER
            if not small:
                return LARGE
        return _if_unreadable(entry)

    def _leads_to_included(self, folder: str) -> bool:
        return any(start and (start.startswith(folder) or folder.startswith(start)) for start in self._starts)

    def _take(self, name: str, size: int) -> None:
        self.found.copied.append(name)
        self._bytes += size
        if len(self.found.copied) > LIMIT_FILES:
            raise TooLarge(self._root, f"{LIMIT_FILES:,} files of code and settings")
        if self._bytes > LIMIT_BYTES:
            raise TooLarge(self._root, f"{LIMIT_BYTES // 2**20} MiB of code and settings, counting {name}")


def _closed(folder: os.DirEntry[str]) -> str | None:
    if any(os.path.exists(f"{folder.path}/{sign}") for sign in ("pyvenv.cfg", "conda-meta")):
        return ENVIRONMENT
    return HIDDEN if folder.name.startswith(".") else None


def _is_settings(folder: str) -> bool:
    """Hydra's groups are folders, such as configs/dataset/."""
    return bool(re.search(r"(?i)(^|/)(conf|configs?|cfgs?|configurations?|settings)/", folder))


def _if_unreadable(file: os.DirEntry[str]) -> str | None:
    return None if os.access(file.path, os.R_OK) else UNREADABLE


def _is_program(file: os.DirEntry[str]) -> bool:
    if "." in file.name or not file.stat().st_mode & 0o100:
        return False
    with open(file.path, "rb") as content:
        return content.read(2) == b"#!"


def _holds_a_secret(file: os.DirEntry[str]) -> bool:
    """As a script that exports keys does. Python is always copied, since a job could not do without it."""
    if file.name.endswith(".py"):
        return False
    with open(file.path, errors="replace") as content:
        settings = re.findall(r"(\w+)=[\"']?([^\s\"'$`]+)", content.read(SMALL_BYTES))
    return any(secrets.is_secret(name, value) for name, value in settings)


def _spec(lines: Iterable[str]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(lines)


def _ignores_in(folder: Path, prefix: str) -> Ignores:
    path = folder / ".gitignore"
    if not os.path.isfile(path):
        return []
    if path.stat().st_size > SMALL_BYTES:
        raise InputError("project", f"{path} is larger than the limit of 1 MiB", "name folders there, not each file")
    return [(prefix, _spec(path.read_text(encoding="utf-8-sig", errors="replace").splitlines()))]


def _ignores_above(root: Path) -> Ignores:
    """Those up to the top of the repository, unless they ignore the project whole."""
    top = next((parent for parent in (root, *root.parents) if (parent / ".git").exists()), root)
    outer = [parent for parent in reversed(root.parents) if parent.is_relative_to(top)]
    ignores = [found for parent in outer for found in _ignores_in(parent, f"/{root.relative_to(parent)}/")]
    return [] if _ignored("", ignores) else ignores


def _ignored(name: str, ignores: Ignores) -> bool:
    for prefix, spec in reversed(ignores):
        as_it_sees_it = prefix[1:] + name if prefix.startswith("/") else name[len(prefix) :]
        if (verdict := spec.check_file(as_it_sees_it).include) is not None:
            return verdict
    return False
