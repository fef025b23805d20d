"""Makes docs/reference/workloads.md from the built-in workloads' parsers: `python tools/workloads_page.py`."""

import argparse
import importlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2

from hpcflow.worker.workloads import WORKLOADS
from hpcflow.worker.workloads.mnist.arguments import DEFAULTS
from hpcflow.worker.workloads.resnet50.recipes import LARS

TOOLS = Path(__file__).resolve().parent
PAGE = TOOLS.parent / "docs" / "reference" / "workloads.md"


def _markdown(headings: str, rows: Iterable[Sequence[object]]) -> str:
    names = headings.split(", ")
    lines = [names, ["---"] * len(names), *([str(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _row(workload: str, action: argparse.Action) -> list[str]:
    if not action.help:
        raise ValueError(f"{workload}'s {action.option_strings[0]} has no help text")
    typed = ", ".join(f"`{name} {action.metavar}`" if action.metavar else f"`{name}`" for name in action.option_strings)
    default = "" if action.default is None or action.nargs == 0 else f"`{action.default}`"
    if workload == "mnist" and not default:
        models = {model: values[action.dest] for model, values in DEFAULTS.items() if action.dest in values}
        default = ", ".join(f"`{value}` for {model}" for model, value in models.items())
    choices = f" Choices: {', '.join(f'`{choice}`' for choice in action.choices)}." if action.choices else ""
    return [typed, default, action.help + choices]


def _arguments(workload: str) -> str:
    parser = importlib.import_module(f"hpcflow.worker.workloads.{WORKLOADS[workload].arguments}").parser()
    return _markdown("argument, default, meaning", (_row(workload, action) for action in parser._actions))


def _recipes() -> str:
    rows = [
        [
            f"{recipe.batch:,}",
            recipe.learning_rate,
            recipe.warmup_epochs,
            recipe.epochs,
            recipe.epochs + recipe.decay_beyond_epochs,
            f"{recipe.momentum:.3g}",
            f"{recipe.weight_decay:f}".rstrip("0"),
        ]
        for recipe in LARS
    ]
    return _markdown(
        "total batch, learning rate, warm-up epochs, epochs, epochs of decay, momentum, weight decay", rows
    )


def page() -> str:
    text = (TOOLS / "workloads.md.j2").read_text(encoding="utf-8")
    template: jinja2.Template = jinja2.Template(text, keep_trailing_newline=True)
    return template.render(arguments=_arguments, recipes=_recipes())


def main() -> None:
    PAGE.write_text(page(), encoding="utf-8")


if __name__ == "__main__":
    main()
