"""python -m benchmarks.size [CHECKOUT] installs hpcflow with pip in a new venv, and prints what takes the space."""

import sys
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import output

_LISTED_MIB = 5


def mib(paths: list[Path]) -> float:
    """On the disk, as a quota counts it."""
    return sum(path.lstat().st_blocks for path in paths if path.exists()) * 512 / 2**20


def main(checkout: Path) -> None:
    with TemporaryDirectory() as folder:
        output(sys.executable, "-m", "venv", folder)
        output(Path(folder, "bin", "pip"), "install", checkout)
        packages = metadata.distributions(path=[str(path) for path in Path(folder).glob("lib/*/site-packages")])
        sizes = {one.name: mib([Path(file.locate()) for file in one.files or []]) for one in packages}
        everything = list(Path(folder).rglob("*"))
        total = mib(everything)
    large = {name: size for name, size in sorted(sizes.items(), key=lambda pair: -pair[1]) if size >= _LISTED_MIB}
    print("| package | MiB |\n|---|---|")
    for name, size in large.items():
        print(f"| {name} | {size:.0f} |")
    print(f"| {len(sizes) - len(large)} smaller packages, and the folders | {total - sum(large.values()):.0f} |")
    print(f"| all, in {len(everything):,} files and folders | {total:.0f} |")


main(Path(sys.argv[1]).absolute() if sys.argv[1:] else Path(__file__).absolute().parents[1])
