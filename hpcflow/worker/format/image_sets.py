"""Labelled images as people keep them: a folder for each class, perhaps under train/, and ImageNet's own layouts."""

import os
import random
import re
import shlex
from pathlib import Path
from typing import Iterable, List, NamedTuple, Optional, Tuple

from hpcflow.worker.format import image_files, validation_labels
from hpcflow.worker.format.image_files import SUFFIXES, entries, files_in, has_images, images_in, is_image, subfolders
from hpcflow.worker.format.problem import Problem

_KAGGLES_LEVELS = ("ilsvrc", "data", "cls-loc")
_TRAIN = ("train", "training", "ilsvrc2012_img_train")
_SURELY_VALIDATION = ("validation", "val", "ilsvrc2012_img_val")  # "valid" and "test" may be the names of classes.
_VALIDATION = (*_SURELY_VALIDATION, "valid")
_LIKE_VALIDATION = r"(?!.*(bbox|solution))(.*[\W_])?e?val(id|idation|uation)?(set|data|images)?([\W\d_].*)?"
_ARCHIVE = r"(.*)\.(tar|tar\.gz|tgz|zip)"
Labelled = List[Tuple[str, int]]


class NoClasses(Problem):
    """The folder may yet hold data of another kind."""


class Layout(NamedTuple):
    """All that is known without listing the training images, of which there may be millions."""

    folders: List[Path]  # one for each class
    validation: Labelled  # Empty if the data has none of its own.
    origin: str  # of those, in words
    unused: List[str]


class Classes(NamedTuple):
    names: List[str]
    train: Labelled
    held_out: Labelled
    origin: str  # of the held-out images, in words


def listed(layout: Layout, share_held_out: float) -> Classes:
    """Without validation images of its own, that share of each class is held out, always the same."""
    origin = layout.origin or f"held out of the training images ({share_held_out * 100:g}% of each class)"
    origin += f"; not used: {', '.join(layout.unused)}" if layout.unused else ""
    result = Classes([folder.name for folder in layout.folders], [], list(layout.validation), origin)
    for label, folder in enumerate(layout.folders):
        images = list(filter(is_image, image_files.paths_in(folder)))
        order = random.Random(0).sample(images, len(images))
        holds_out = share_held_out and not layout.validation
        count = min(len(order) - 1, max(1, round(len(order) * share_held_out))) if holds_out else 0
        result.held_out.extend((path, label) for path in order[:count])
        result.train.extend((path, label) for path in order[count:])
    return result


def layout_of(folder: Path, labels: Optional[Path] = None) -> Layout:
    root = _root(folder)
    train = _train_in(root)
    folders = _class_folders(train or root)
    apart = _validation_in(root) if train else None
    files = [labels] if labels else _labels_within(folder, root, apart) or _labels_above(root)
    unused = [f"{path.name}/" for path in subfolders(root) if train and path not in (train, apart) and has_images(path)]
    if any(is_image(entry.name) for entry in entries(train or root)):
        unused.append(f"the images in {train or root} that are outside the class folders")
    if apart and (not files or not _is_test(apart)):
        names = [path.name for path in folders]
        if not labels and not _has_unsorted(apart, names):
            return Layout(folders, _sorted(apart, names, train or root), f"from the class folders of {apart}", unused)
        return Layout(folders, _labelled(apart, names, files), f"from {apart}, labelled by {files[0]}", unused)
    _check_none_lies_unused(root, folders, is_split=bool(train))
    if files:
        message = f"{files[0]} labels validation images, but {root} has no folder of validation images"
        raise Problem(message, "put the class folders in train/, and unpack the validation images into val/")
    return Layout(folders, [], "", unused)


def labels_outside(folder: Path) -> Optional[Path]:
    """Kaggle's file, if it is needed and lies above the folder, where a container or a cloud would not see it."""
    try:
        root = _root(folder)
        above = _labels_above(root)
        apart = _validation_in(root) if above else None
        if apart and not _labels_within(folder, root, apart) and any(is_image(one.name) for one in entries(apart)):
            return above[0]
    except Problem:  # The check of the data says so, where it matters.
        pass
    return None


def _named(paths: Iterable[Path], names: Iterable[str]) -> List[Path]:
    """In the order of the names, in whatever case."""
    paths = sorted(paths)
    return [path for name in names for path in paths if path.name.lower() == name]


def _root(folder: Path) -> Path:
    """Kaggle's tree may be given at any of its levels."""
    for start in range(len(_KAGGLES_LEVELS)):
        found = [folder]
        for level in _KAGGLES_LEVELS[start:]:
            found = [path for parent in found for path in _named(subfolders(parent), [level])]
        if found:
            return found[0]
    return folder


def _train_in(root: Path) -> Optional[Path]:
    """One with images but no folders is a class: one of the vehicles."""
    named = _named(subfolders(root), _TRAIN)
    return next((path for path in named if subfolders(path) or (_archives(path, ".*") and not has_images(path))), None)


def _class_folders(parent: Path) -> List[Path]:
    folders = subfolders(parent)
    filled = [path for path in folders if has_images(path)]
    names = {path.name for path in filled}
    places = [parent, *(path for path in folders if path.name not in names)]
    tars = sorted(Path(one.path) for place in places for one in entries(place) if re.fullmatch(r"n\d+\.tar", one.name))
    packed = [path for path in tars if path.stem not in names]
    if packed:
        loop = 'for f in n*.tar; do mkdir -p "${f%.tar}" && tar xf "$f" -C "${f%.tar}"; done'
        fix = f"in {parent}, run: {loop}" if packed[0].parent == parent else "unpack each tar file in its own folder"
        raise Problem(f"{len(packed):,} of the classes are still packed, such as {packed[0]}", fix)
    if len(filled) < 2:
        for archive in _archives(parent, "|".join(_TRAIN)):
            raise NoClasses(f"{archive} is still packed", "unpack it into train/, and each tar in it into a folder")
        message = f"{parent} has images of {len(filled)} class{'es' * (not filled)}, and at least two are needed"
        raise NoClasses(message, f"put each class's images ({' '.join(SUFFIXES)}) in a folder named after it")
    return filled


def _archives(folder: Path, stem: str) -> List[Path]:
    matches = [(re.fullmatch(_ARCHIVE, name.lower()), name) for name in _names_in(folder)]
    return [folder / name for match, name in matches if match and re.fullmatch(stem, match.group(1))]


def _names_in(folder: Path) -> List[str]:
    """For the folders around the data, which need not be open to the user."""
    return sorted(os.listdir(str(folder))) if os.access(str(folder), os.R_OK) else []


def _is_test(folder: Path) -> bool:
    return folder.name.lower() == "test"


def _is_sorted(folder: Path) -> bool:
    return not any(is_image(entry.name) for entry in entries(folder))


def _validation_in(root: Path) -> Optional[Path]:
    folders = subfolders(root)
    usual = [path for path in _named(folders, _VALIDATION) if has_images(path)]
    if usual:
        return next(filter(_is_sorted, usual), usual[0])
    others = [path for path in folders if re.fullmatch(_LIKE_VALIDATION, path.name.lower()) and has_images(path)]
    if len(others) > 1:
        message = f"both {others[0]} and {others[1]} may contain the validation images"
        raise Problem(message, "rename the correct folder to val")
    if others or _unread_validation(root):
        return others[0] if others else None
    # ImageNet's test images have no labels, and so no folders.
    return next((path for path in _named(folders, ["test"]) if any(map(has_images, subfolders(path)))), None)


def _unread_validation(root: Path) -> Optional[Path]:
    """An archive of validation images, or a file of another kind in their folder."""
    folders = _named(subfolders(root), _VALIDATION)
    inside = (path for folder in folders for path in files_in(folder) if not path.name.lower().endswith(".txt"))
    return next(iter(_archives(root, _LIKE_VALIDATION)), None) or next(inside, None)


def _check_none_lies_unused(root: Path, classes: List[Path], is_split: bool) -> None:
    """Before a split is made up."""
    unread = _unread_validation(root) if is_split else next(iter(_archives(root, "|".join(_SURELY_VALIDATION))), None)
    if unread:
        place = shlex.quote(str(unread.parent if unread.parent != root else root / "val"))
        unpack = f"mkdir -p {place} && tar xf {shlex.quote(str(unread))} -C {place}"
        fix = f"run: {unpack}" if unread.suffix == ".tar" else f"put them in {place}, as {' '.join(SUFFIXES)} files"
        raise Problem(f"the validation images are packed or cannot be read: there is only {unread}", fix)
    if is_split:
        return
    for whole in Path(os.path.abspath(str(root))), root.resolve():
        beside = _names_in(whole.parent) if whole.name.lower() in _TRAIN else []
        for path in (whole.parent / name for name in beside if re.fullmatch(_LIKE_VALIDATION, name.lower())):
            if re.fullmatch(_ARCHIVE, path.name) or (path.is_dir() and has_images(path)):
                message = f"{root} has only the training images, and the validation images in {path} would not be used"
                raise Problem(message, f"name the folder that contains both, {whole.parent}")
    has_train = bool(_named(classes, _TRAIN))
    mistaken = _named(classes, _VALIDATION if has_train else _SURELY_VALIDATION)
    mistaken += [one / name for one in classes for name in _SURELY_VALIDATION if (one / name).is_dir()]
    if mistaken:
        message = f"{mistaken[0]} seems to contain validation images, but they would be used for training"
        raise Problem(message, "name a folder with train/CLASS/ and val/ in it, or rename this folder if it is a class")


def _labels_in(folder: Path) -> List[Path]:
    return _named((folder / name for name in _names_in(folder) if not is_image(name)), validation_labels.NAMES)


def _labels_within(folder: Path, root: Path, apart: Optional[Path]) -> List[Path]:
    between = [path for path in root.parents if folder == path or folder in path.parents]
    return [file for place in ([apart] if apart else []) + [root, *between] for file in _labels_in(place)]


def _labels_above(root: Path) -> List[Path]:
    """Only up Kaggle's own levels, since a file further up may belong to other data."""
    for place in Path(os.path.abspath(str(root))), root.resolve():
        for level in reversed(_KAGGLES_LEVELS):
            if place.name.lower() != level:
                break
            place = place.parent
            if _labels_in(place):
                return _labels_in(place)
    return []


def _has_unsorted(apart: Path, names: List[str]) -> bool:
    """A tar may have been unpacked into a folder of its own."""
    inner = [path.name for path in subfolders(apart) if has_images(path)]
    return not _is_sorted(apart) or (len(inner) == 1 and inner[0] not in names)


def _sorted(apart: Path, names: List[str], train: Path) -> Labelled:
    found: Labelled = []
    for path in subfolders(apart):
        images = images_in(path)
        if images and path.name not in names:
            raise Problem(f"{path} is a class that {train} lacks", "use the same class folder names in both")
        found.extend((str(image), names.index(path.name)) for image in images)
    return found


def _labelled(apart: Path, names: List[str], files: List[Path]) -> Labelled:
    images, numbers = sorted(images_in(apart), key=lambda path: path.name), {name: n for n, name in enumerate(names)}
    if not files:
        message = (
            f"{apart} has validation images that are outside the class folders, and there is no file with their labels"
        )
        if any("devkit" in name or "ground_truth" in name for name in _names_in(apart.parent)):
            message += " (the devkit's ground truth cannot be used, because it has numbers instead of class names)"
        raise Problem(message, f"sort them into a folder for each class, or {validation_labels.HOW_TO_GET}")
    first, *others = [validation_labels.read(file, images, numbers) for file in files]
    for place, (image, name) in enumerate(zip(images, first)):
        said = {str(file): other[place] for file, other in zip(files[1:], others)}
        if image.parent != apart and image.parent.name in numbers:  # The sorting was begun, and not finished.
            said["its folder"] = image.parent.name
        for source in (source for source in said if said[source] != name):
            message = f"{image} has the class {name} in {files[0]}, but the class {said[source]} in {source}"
            raise Problem(message, "remove or correct the one that is wrong")
    return [(str(image), numbers[name]) for image, name in zip(images, first)]
