"""The files that give the classes of validation images that lie in one folder, as ImageNet's do."""

import csv
import re
from pathlib import Path
from typing import Container, Dict, List, Optional, Sequence, Tuple

from hpcflow.worker.format.problem import Problem

KAGGLES = "LOC_val_solution.csv"
NAMES = ("synset_labels.txt", "imagenet_2012_validation_synset_labels.txt", KAGGLES.lower())
HOW_TO_GET = (
    f"name synset_labels.txt or Kaggle's {KAGGLES} with --labels. The first has one class on each line, "
    "like datasets/imagenet2012/validation_labels.txt in the package tensorflow-datasets"
)
_LIMIT_MIB = 256
_COLUMNS = ("imageid", "predictionstring")
Lines = List[Tuple[int, str]]


def read(file: Path, images: Sequence[Path], classes: Container[str]) -> List[str]:
    """The class of each of the images, which are in the order of their names."""
    lines = _lines(file)
    is_devkits = "ground_truth" in file.name.lower()
    if lines and all(text.isdigit() and (is_devkits or text not in classes) for _, text in lines):
        message = f"{file} has class numbers, which may not follow the order of the folders (the devkit's do not)"
        raise Problem(message, HOW_TO_GET)
    header = next((place for place, (_, text) in enumerate(lines) if _columns(text)), None)
    if header is None and lines and file.name.lower() == KAGGLES.lower():
        header = 0
    found = _in_order(file, lines, images, classes) if header is None else _by_name(file, lines[header:], images)
    _check_known(file, found, classes)
    return [name for _, name in found]


def _lines(file: Path) -> Lines:
    """Those that hold anything, with their numbers."""
    try:
        if file.stat().st_size > _LIMIT_MIB * 2**20:
            raise Problem(f"{file} is larger than the limit of {_LIMIT_MIB} MiB", "check that it is the right file")
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except OSError as failure:
        raise Problem(f"cannot read {file}: {failure.strerror}", "check the path") from None
    except UnicodeDecodeError:
        raise Problem(f"{file} is not UTF-8 text", "save it as UTF-8") from None
    if any("\0" in text for text in lines):
        raise Problem(f"{file} is not UTF-8 text", "save it as UTF-8")
    return [(number, text.strip()) for number, text in enumerate(lines, 1) if re.search(r'[^\s,;|"]', text)]


def _check_known(file: Path, found: Lines, classes: Container[str]) -> None:
    for number, name in sorted(found):
        if name not in classes:
            message = f"{file}, line {number}: {name[:60]!r} is not a class of the training images"
            raise Problem(message, "correct that line, or add the class's folder of training images")


def _in_order(file: Path, lines: Lines, images: Sequence[Path], classes: Container[str]) -> Lines:
    lines = [(number, text if text in classes else text.strip('",; \t')) for number, text in lines]
    _check_known(file, lines, classes)  # A title is better named than counted.
    if len(lines) != len(images):
        message = f"{file} has {len(lines):,} labels for {len(images):,} validation images"
        raise Problem(message, "give each image one line, in the order of their names, or unpack the images again")
    for one, following in zip(images, images[1:]):
        if not _in_sequence(one, following):
            message = f"{file} labels the images in order, but the order of {one.name} and {following.name} is unclear"
            raise Problem(message, "remove copies, and number the images with leading zeros")
    return lines


def _in_sequence(one: Path, following: Path) -> bool:
    """As text, 10 comes before 2. And a copy would hide a missing image, while it shifts the labels between them."""
    first, second = (re.match(r"(ILSVRC2012_val_|\D*)(\d+)(.*)", path.stem) for path in (one, following))
    if not (first and second and first.group(1) == second.group(1)):
        return one.name != following.name
    if first.group(1) == "ILSVRC2012_val_" or first.group(3) == second.group(3) == "":
        return int(first.group(2)) < int(second.group(2))
    return one.name != following.name


def _by_name(file: Path, lines: Lines, images: Sequence[Path]) -> Lines:
    table = _table(file, lines)
    stems = [image.stem.lower() for image in images]
    counts = f"{file} has {len(table):,} labels for {len(images):,} validation images"
    fix = "use the file that came with these images, or unpack them again"
    unlabelled = next((image for image, stem in zip(images, stems) if stem not in table), None)
    if unlabelled:
        raise Problem(f"{counts}, and none for {unlabelled.name}", fix)
    missing = sorted(table[stem][0] for stem in set(table) - set(stems))
    if missing:
        raise Problem(f"{counts}: the image of line {missing[0]} is missing", fix)
    if len(table) != len(images):
        raise Problem(f"{counts}: some images have the same name", fix)
    return [table[stem] for stem in stems]


def _cells(text: str, separator: str) -> List[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []


def _columns(header: str) -> Optional[Tuple[str, int, int]]:
    for separator in ",;\t|" if "prediction" in header.lower() else "":
        names = [re.sub(r"[ _-]", "", cell.lower()) for cell in _cells(header, separator)]
        if set(_COLUMNS) <= set(names):
            return separator, names.index(_COLUMNS[0]), names.index(_COLUMNS[1])
    return None


def _table(file: Path, lines: Lines) -> Dict[str, Tuple[int, str]]:
    """Kaggle's PredictionString is a class and four coordinates, once for each box."""
    columns = _columns(lines[0][1])
    if columns is None:
        message = f"{file}, line {lines[0][0]}: the column ImageId or PredictionString is missing"
        raise Problem(message, f"use {KAGGLES} from Kaggle, unchanged")
    separator, of_image, of_boxes = columns
    table: Dict[str, Tuple[int, str]] = {}
    for number, text in lines[1:]:
        cells = _cells(text, separator)
        names = set(cells[of_boxes].split()[::5]) if len(cells) > max(of_image, of_boxes) else set()
        if names and not cells[of_image]:
            raise Problem(f"{file}, line {number}: the ImageId is empty", f"use {KAGGLES} from Kaggle, unchanged")
        if len(names) == 1:
            stem = re.sub(r"\.jpe?g$", "", cells[of_image].lower())
            names.add(table.setdefault(stem, (number, min(names)))[1])
        if len(names) != 1:
            message = f"{file}, line {number}: an image has {'several classes' if names else 'no class'}"
            raise Problem(message, "write each line like ILSVRC2012_val_00000001,n01751748 10 20 300 200")
    return table
