"""Version numbers, as people type and paste them."""

import re
from typing import Self

from packaging.specifiers import SpecifierSet

from hpcflow.findings import InputError


class Number(tuple[int, ...]):
    """Compares field by field, so 2.10 is after 2.9, and keeps its spelling, since a driver is 460.27.03."""

    _text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, map(int, text.split(".")))
        number._text = text
        return number

    def __str__(self) -> str:
        return self._text

    def __getnewargs__(self) -> tuple[str]:
        return (self._text,)

    @property
    def minor(self) -> "Number":
        """The first two fields; 11 is 11.0."""
        return Number(".".join(map(str, (*self, 0)[:2])))

    def starts_with(self, other: "Number") -> bool:
        return (*self, 0)[: len(other)] == other

    def matches(self, specifier: str) -> bool:
        return SpecifierSet(specifier).contains(str(self.minor))


_NUMBER = r"\d{1,5}(?:\.\d{1,7}){0,4}"
# Where a pasted line holds several versions, these say which is meant.
_LABELS = {
    "driver": r"driver(?: version)?|kernel module",
    "cuda": r"release|cuda(?:[ _-]?toolkit)?(?: version)?",
    "cudnn": r"cudnn(?:-cu\d+|\d(?=[=_]))?(?: version| library)?|(?:linux|windows\d*)-(?:x64|x86_64)",
}
_SPELLINGS = {
    "python": [(r"^(?:cp|py)([23])(\d\d?)m?$", r"\1.\2"), (r"^python([23])(?=\s+\d)", "python")],
    "cuda": [
        (r"^cu(?:da)?(9|1\d)(\d)$", r"\1.\2"),
        (r"^cuda-(\d+)-(\d+)$", r"\1.\2"),
        (r"^nvidia-[a-z-]+-cu\d+", ""),
    ],
    "cudnn": [(r"^cudnn-[\d.]+(?=-(?:linux|windows))", "")],  # The first number in an old archive's name is CUDA's.
}


def parse(part: str, typed: str) -> Number:
    """Takes `V10.1.243`, `cuda/11.8.0`, `2.15.0.post1`, `Python 3.8.10`, `8.9.7.29-12` and their like."""
    text = typed.strip().lower()[:500]
    for pattern, replacement in _SPELLINGS.get(part, []):
        text = re.sub(pattern, replacement, text)
    text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    labelled = list(re.finditer(rf"(?:{_LABELS.get(part, part)})[\s:=/_-]*v?({_NUMBER})(?!\d)", text, re.ASCII))
    match = labelled[-1] if labelled else re.search(rf"(?<!\d)(?<!\d\.)({_NUMBER})(?!\d)", text, re.ASCII)
    if not match:
        raise InputError(
            part, f"--{part} {typed[:60]!r} contains no version number", f"give one such as {_EXAMPLES[part]}"
        )
    number = Number(match[1])
    if part == "cudnn" and len(number) == 1 and number[0] >= 1000:  # As cudnnGetVersion() prints it: 8600, or 90300.
        major, rest = divmod(number[0], 10_000 if number[0] >= 10_000 else 1000)
        return Number(f"{major}.{rest // 100}.{rest % 100}")
    if part in ("tensorflow", "python", "horovod") and len(number) == 1:
        raise InputError(
            part, f"--{part} {typed[:60]!r} could mean many releases", f"give one such as {_EXAMPLES[part]}"
        )
    return number


_EXAMPLES = {
    "tensorflow": "2.15",
    "cuda": "11.8",
    "cudnn": "8.9",
    "driver": "535.104.05",
    "python": "3.11",
    "horovod": "0.28.1",
    "keras": "2.15",
}
