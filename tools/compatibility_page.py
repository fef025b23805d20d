"""Makes docs/reference/compatibility.md from the tables that check-cuda uses: `python tools/compatibility_page.py`."""

import pages

from hpcflow.compat import tables

PAGE = pages.REFERENCE / "compatibility.md"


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
    return pages.from_template(
        PAGE,
        tensorflow=pages.table(
            "TensorFlow, Python, built on CUDA, runs on CUDA, cuDNN, machine code, PTX, remark", releases
        ),
        cuda=pages.table(
            "CUDA, oldest driver, shipped driver, oldest GPU, newest GPU, remark",
            _columns("cuda", "release", "oldest_driver", "shipped_driver", "oldest_gpu", "newest_gpu", "remark"),
        ),
        gpus=pages.table("models, compute capability, remark", _columns("gpus", "models", "capability", "remark")),
        exceptions=pages.table(
            "compute capability, built on CUDA, TensorFlow, works, why, source",
            _columns("gpu_exceptions", "capability", "cuda", "tensorflow", "verdict", "reason", "source"),
        ),
        horovod=pages.table(
            "TensorFlow, oldest Horovod, advised, newest, remark",
            _columns("horovod", "tensorflow", "oldest", "advised", "newest", "remark"),
        ),
    )


def main() -> None:
    PAGE.write_text(page(), encoding="utf-8")


if __name__ == "__main__":
    main()
