"""Makes docs/reference/compatibility.md from the tables that check-cuda uses: `python tools/compatibility_page.py`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2

from hpcflow.compat import tables

TOOLS = Path(__file__).resolve().parent
PAGE = TOOLS.parent / "docs" / "reference" / "compatibility.md"


def _markdown(headings: str, rows: Iterable[Sequence[object]]) -> str:
    names = headings.split(", ")
    lines = [names, ["---"] * len(names), *([str(cell or "") for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _columns(table: str, *names: str) -> list[list[str]]:
    return [[row[name] for name in names] for row in tables.rows(table)]


def page() -> str:
    releases = [
        [
            build.release,
            tables.span(build.pythons),
            build.cuda,
            tables.span_of_toolkits(build),
            build.cudnn,
            " ".join(map(str, build.native)),
            " ".join(map(str, build.ptx)),
            row["remark"],
        ]
        for build, row in zip(tables.builds().values(), tables.rows("tensorflow"), strict=True)
    ]
    template: jinja2.Template = jinja2.Template(
        (TOOLS / "compatibility.md.j2").read_text(encoding="utf-8"), keep_trailing_newline=True
    )
    return template.render(
        tensorflow=_markdown(
            "TensorFlow, Python, built on CUDA, runs on CUDA, cuDNN, machine code, PTX, remark", releases
        ),
        cuda=_markdown(
            "CUDA, oldest driver, shipped driver, oldest GPU, newest GPU, remark",
            _columns("cuda", "release", "oldest_driver", "shipped_driver", "oldest_gpu", "newest_gpu", "remark"),
        ),
        gpus=_markdown("models, compute capability, remark", _columns("gpus", "models", "capability", "remark")),
        exceptions=_markdown(
            "compute capability, built on CUDA, TensorFlow, works, why, source",
            _columns("gpu_exceptions", "capability", "cuda", "tensorflow", "verdict", "reason", "source"),
        ),
        horovod=_markdown(
            "TensorFlow, oldest Horovod, advised, newest, remark",
            _columns("horovod", "tensorflow", "oldest", "advised", "newest", "remark"),
        ),
    )


def main() -> None:
    PAGE.write_text(page(), encoding="utf-8")


if __name__ == "__main__":
    main()
