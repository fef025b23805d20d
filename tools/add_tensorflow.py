"""Adds a TensorFlow release to hpcflow's table, from its official Linux wheel, and remakes the docs' page.

    pip download --no-deps --only-binary :all: tensorflow==2.23.0
    python tools/add_tensorflow.py tensorflow-2.23.0-*.whl

Nothing in the wheel is run. A release that is in the table already is replaced.
"""

import argparse
import collections
import csv
import email
import io
import mmap
import re
import struct
import sys
import tempfile
import zipfile
from email.message import Message
from pathlib import Path

import compatibility_page
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from hpcflow.compat import tables
from hpcflow.compat.installation import installed_build
from hpcflow.compat.numbers import Number, parse
from hpcflow.worker.format import records
from hpcflow.worker.probe.tensorflow_build import describe

_WANTED = re.compile(
    r"/(build_info\.py|cuda_config\.h|cudnn_version\.h|libtensorflow_(framework|cc)\.so[.\d]*|_pywrap_tensorflow_internal\.so)$"
)
_FAT_BINARY = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # magic, version, and the length of its header


def row_of(wheel: Path) -> dict[str, str]:
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as unpacked:
        names = archive.namelist()
        metadata = email.message_from_bytes(archive.read(next(n for n in names if n.endswith(".dist-info/METADATA"))))
        archive.extractall(unpacked, [name for name in names if _WANTED.search(name)])
        folder = next(Path(unpacked).glob("**/python/platform/build_info.py")).parents[2]
        described = describe(str(folder))
        gpu_code = _gpu_code(folder)
    version = parse("tensorflow", metadata["Version"])
    build = installed_build(version, described) if described["cuda_build"] else None
    if not (build and gpu_code):
        raise ValueError("it is not a CUDA build")
    cudnn = build.cudnn if len(build.cudnn) > 1 else _pinned_cudnn(metadata)
    return {
        "release": str(version.minor),
        "pythons": " ".join(_pythons(metadata)),
        "cuda": str(build.cuda),
        "cudnn": str(cudnn.minor),
        "libraries": " ".join(name.removeprefix("lib").replace(".so", "") for name in build.libraries),
        "gpu_code": " ".join(gpu_code),
        "wheel": "-".join(wheel.name.split("-")[:2]),
        "remark": "" if cudnn is build.cudnn else "the cuDNN minor is from the and-cuda extra",
    }


def _pythons(metadata: Message) -> list[str]:
    classified = re.findall(r"Python :: (\d\.\d+)", " ".join(metadata.get_all("Classifier", [])))
    return sorted(SpecifierSet(metadata.get("Requires-Python", "")).filter(classified), key=Number)


def _pinned_cudnn(metadata: Message) -> Number:
    for requirement in map(Requirement, metadata.get_all("Requires-Dist", [])):
        if requirement.name.startswith("nvidia-cudnn"):
            return min(Number(pin.version) for pin in requirement.specifier)
    raise ValueError("it does not say which cuDNN minor version it needs")


def _gpu_code(folder: Path) -> list[str]:
    """The kinds of code in its kernels. Those of the odd kernel from another project do not count."""
    kernels: collections.Counter[tuple[int, int]] = collections.Counter()
    for path in folder.glob("**/*.so*"):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for start in [match.end() for match in re.finditer(re.escape(_FAT_BINARY), data)]:
                (length,) = struct.unpack_from("<Q", data, start)
                at, end = start + 8, min(start + 8 + length, len(data) - 32)
                while at < end:
                    kind, header, payload, architecture = struct.unpack_from("<H2xIQ12xI", data, at)
                    if kind not in (1, 2) or not header:
                        break
                    kernels[kind, architecture] += 1
                    at += header + payload
    usual = [key for key, count in kernels.items() if count >= 0.05 * max(kernels.values())]
    return [f"{name}_{n}" for kind, name in ((2, "sm"), (1, "compute")) for k, n in sorted(usual) if k == kind]


def add(row: dict[str, str], table: Path) -> None:
    with table.open(encoding="utf-8", newline="") as file:
        rows = {old["release"]: old for old in csv.DictReader(file)} | {row["release"]: row}
    text = io.StringIO()
    writer = csv.DictWriter(text, list(row), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows[release] for release in sorted(rows, key=Number))
    with records.replacing(table) as output:
        output.write(text.getvalue().encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--table", type=Path, help="change this file, and no page, instead")
    options = parser.parse_args()
    try:
        row = row_of(options.wheel)
    except (OSError, ValueError, StopIteration, zipfile.BadZipFile) as failure:
        reason = str(failure) or "it is not TensorFlow's"
        sys.exit(f"error: cannot use {options.wheel}: {reason}\n  fix: give the official Linux x86-64 GPU wheel")
    add(row, options.table or tables.DATA / "tensorflow.csv")
    print(*(f"{name}: {value}" for name, value in row.items()), sep="\n")
    if Number(row["cuda"]) not in tables.toolkits():
        print(f"warning: add CUDA {row['cuda']} to cuda.csv, from NVIDIA's release notes", file=sys.stderr)
    if not options.table:
        tables.rows.cache_clear()
        tables.builds.cache_clear()
        compatibility_page.main()


if __name__ == "__main__":
    main()
