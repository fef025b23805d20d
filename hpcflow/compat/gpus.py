"""GPU names, as nvidia-smi prints them, Slurm abbreviates them and people type them."""

import re
from dataclasses import dataclass

from hpcflow.compat import tables
from hpcflow.compat.numbers import Number


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: Number | None  # None if it is not in the table
    runs_cuda: bool = True

    @property
    def on_arm(self) -> bool:
        """NVIDIA's superchips and Jetsons have an Arm processor, and any other name may say so."""
        return bool(re.search(r"(?i)(?<![a-z])(gh200|gb[123]0|grace|jetson|orin|tegra|arm(64)?\b|aarch64)", self.name))

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability})" if self.capability else self.name


def identify(typed: str) -> Gpu:
    name = " ".join(typed.split())[:100]
    if plain := re.fullmatch(r"(?:sm|compute|cc)[ _]?(\d\d?)\.?(\d)[af]?|(\d\d?)\.(\d)", name.lower(), re.ASCII):
        return Gpu("this GPU", Number(".".join(filter(None, plain.groups()))))
    words = re.sub(r"[^a-z\d]+", " ", name.lower())
    words = re.sub(r"(nvidia|tesla|geforce|quadro|titan|[rg]tx|(?<=rtx)pro|\bgt(?=\d))(?=\w)", r"\1 ", words)
    words = re.sub(r"(?<=\d)(?=[a-z])", " ", words)
    words = re.sub(r"\b\d+ [gm]i?b\b", "", words)  # A size of memory is no model number.
    for row in tables.rows("gpus"):
        if re.search(rf"\b(?:{row['pattern']})\b", words):
            return Gpu(name, Number(row["capability"]) if row["capability"] else None, bool(row["capability"]))
    return Gpu(name, None)
