"""A scaling study's speed-up, as a picture. Pillow draws it, since a plotting library would be a sixth of hpcflow."""

import itertools
import math
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from hpcflow.results.table import Row
from hpcflow.worker.format import records

Point = tuple[float, float]

# Pillow's lines have jagged edges, so the picture is drawn larger and then reduced.
_ZOOM = 3
_WIDTH, _HEIGHT = 1100 * _ZOOM, 720 * _ZOOM
_LEFT, _RIGHT, _TOP, _BOTTOM = (pixels * _ZOOM for pixels in (100, 1050, 70, 610))
_GAP, _LINE, _DOT, _DASH = (pixels * _ZOOM for pixels in (18, 4, 9, 14))
_IDEAL, _MEASURED, _GRID = "#a9b1bd", "#2563c9", "#e2e6ec"


def save(measured: list[Row], path: Path) -> None:
    workers, speedups = [row["workers"] for row in measured], [row["speedup"] for row in measured]
    ideal = [count / workers[0] for count in workers]
    highest = 1.05 * max(*ideal, *speedups)
    margin = 0.04 * (max(workers) - min(workers)) or 0.5
    first, last = min(workers) - margin, max(workers) + margin

    def place(count: float, speedup: float) -> Point:
        across, up = (count - first) / (last - first), speedup / highest
        return _LEFT + across * (_RIGHT - _LEFT), _BOTTOM - up * (_BOTTOM - _TOP)

    picture = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(28 * _ZOOM)
    pen.text((_LEFT, _TOP / 2), "speed-up", "black", ImageFont.load_default(34 * _ZOOM), "lm")
    pen.text(((_LEFT + _RIGHT) / 2, _HEIGHT - _GAP), "workers", "black", font, "md")
    for tick in _ticks(0, highest, least_step=0.1):
        height = place(first, tick)[1]
        pen.line([(_LEFT, height), (_RIGHT, height)], _GRID, _LINE // 2)
        pen.text((_LEFT - _GAP, height), f"{tick:g}", "black", font, "rm")
    for tick in _ticks(first, last, least_step=1):
        across = place(tick, 0)[0]
        pen.line([(across, _BOTTOM), (across, _BOTTOM + _GAP / 2)], "black", _LINE // 2)
        pen.text((across, _BOTTOM + _GAP), f"{tick:g}", "black", font, "mt")
    _dashed(pen, place(min(workers), min(ideal)), place(max(workers), max(ideal)))
    points = list(map(place, workers, speedups))
    _joined(pen, points, dots=points)

    _legend(pen, font)
    with records.replacing(path) as file:
        picture.reduce(_ZOOM).save(file, format="png", dpi=(200, 200))


def _legend(pen: ImageDraw.ImageDraw, font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> None:
    """Beside the title, where it can hide no point."""
    ideal, measured, height, length = _RIGHT - 24 * _GAP, _RIGHT - 12 * _GAP, _TOP / 2, 4 * _GAP
    _dashed(pen, (ideal, height), (ideal + length, height))
    _joined(pen, [(measured, height), (measured + length, height)], dots=[(measured + length / 2, height)])
    for left, label in (ideal, "ideal"), (measured, "measured"):
        pen.text((left + length + _GAP, height), label, "black", font, "lm")


def _ticks(low: float, high: float, least_step: float) -> list[float]:
    """At most nine round numbers."""
    steps = (least_step * digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    step = next(step for step in steps if (high - low) / step <= 8)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _dashed(pen: ImageDraw.ImageDraw, start: Point, end: Point) -> None:
    pieces = 2 * round(math.dist(start, end) / _DASH / 2) + 1
    ends = [[a + (b - a) * index / pieces for a, b in zip(start, end, strict=True)] for index in range(pieces + 1)]
    for index in range(0, pieces, 2):
        pen.line([*ends[index], *ends[index + 1]], _IDEAL, _LINE)


def _joined(pen: ImageDraw.ImageDraw, points: list[Point], dots: list[Point]) -> None:
    pen.line(points, _MEASURED, _LINE)
    for x, y in dots:
        pen.ellipse([(x - _DOT, y - _DOT), (x + _DOT, y + _DOT)], _MEASURED)
