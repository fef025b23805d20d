"""Charts as inline SVG, whose colours are the page's own, so that they follow it into the dark."""

import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from hpcflow.worker.format import records

# The light theme's, as in style.css.
_SERIES = ("#2563c9", "#d9730d", "#14866d", "#b8378f", "#7357d2", "#8a7a00", "#0e8fb0", "#c4392f")
_TEXT, _GRID, _REST = "#5b6472", "#e2e6ec", "#a9b1bd"
_VARIABLES = {colour: f"c{index}" for index, colour in enumerate(_SERIES)} | {
    _TEXT: "soft",
    _GRID: "line",
    _REST: "rest",
}
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": _GRID,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], _TEXT),
    **dict.fromkeys(["xtick.major.size", "ytick.major.size"], 0),
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
}
COLOURS = len(_SERIES)


@dataclass(frozen=True)
class Series:
    label: str
    x: Sequence[float]
    y: Sequence[float]
    colour: int  # from COLOURS on, grey
    dashed: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    series: Sequence[Series]
    bars: bool = False
    percent: bool = False
    from_zero: bool = False

    @property
    def legend(self) -> list[Series]:
        return [one for one in self.series if len(self.series) > 1 and (one.colour < COLOURS or one.dashed)]

    def svg(self) -> Markup:
        text = self._drawn("svg", transparent=True).decode()
        text = re.sub(r"(?s)<metadata>.*?</metadata>|<style.*?</style>", "", text[text.index("<svg") :])
        return Markup(re.sub(r"(?<=: )#[0-9a-f]{6}", lambda match: f"var(--{_VARIABLES.get(match[0], 'soft')})", text))

    def save_png(self, path: Path) -> None:
        with records.replacing(path) as file:
            file.write(self._drawn("png", transparent=False))

    def _drawn(self, kind: str, transparent: bool) -> bytes:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
            figure, drawn = (
                Figure(figsize=(5.6, 2.3) if transparent else (5.5, 3.6), layout="constrained"),
                io.BytesIO(),
            )
            axes = figure.add_subplot()
            self._plot(axes)
            if not transparent:  # There is no page around it.
                axes.set_title(self.title)
                axes.legend(frameon=False)
            figure.savefig(drawn, format=kind, transparent=transparent, dpi=200)
        return drawn.getvalue()

    def _plot(self, axes: Axes) -> None:
        for one in reversed(self.series):
            colour = _SERIES[one.colour] if one.colour < COLOURS else _REST
            if self.bars:
                axes.bar(one.x, one.y, color=colour, width=0.4)
            else:
                marker = "o" if len(one.x) <= 20 and not (one.dashed and one.colour >= COLOURS) else ""
                style = "--" if one.dashed else "-"
                axes.plot(one.x, one.y, style, color=colour, marker=marker, markersize=3.5, lw=1.7, label=one.label)
        axes.set_xlabel(self.x_label)
        axes.grid(False, axis="x")
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        plain = FuncFormatter(lambda value, _: f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}")
        axes.yaxis.set_major_formatter(PercentFormatter(1) if self.percent else plain)
        values = [value for one in self.series for value in one.y]
        if self.from_zero or self.bars:
            axes.set_ylim(0, 1.12 * max(values, default=0) or 1)
        elif len(self.series) > 1 and 0 < min(values) < max(values) / 1e3:  # Or one wild run flattens the rest.
            axes.set_yscale("log")
            axes.minorticks_off()
            axes.yaxis.set_major_formatter(plain)
